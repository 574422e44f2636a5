"""Rows as other tools and data sets write them, read for training and for generating."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from qg_jax.errors import UserError
from qg_jax.generation.inputs import Selection, read_requests
from qg_jax.readers.answers import locate
from qg_jax.readers.fields import Problems
from qg_jax.readers.rows import read_rows
from qg_jax.writers.spreadsheet import csv_line

FILES = Path(__file__).parent / "files"
TEXT = "Ida's kiln cost 1,500 crowns, and Bo's 1,500 marks."


def answers_in(path):
    """Each id and answer, on which the two ways of reading must agree."""
    trained = [(r.id, r.passage.text[slice(*r.answer)]) for r in read_rows(path, Counter())]
    requests = list(read_requests(path, problems := Problems(path), Selection()))
    problems.raise_any()
    assert [(r.id, r.document.text[slice(*r.answer)]) for r in requests] == trained
    return trained


def saved(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("paragraph_list.json", [("s1", "twelve"), ("s2", "the barges"), ("s3", "smoked eel")]),
        ("shared_task.jsonl", [("a1", "twelve"), ("a2", "smoked eel")]),
        ("exported.csv", [("h1", "twelve"), ("h2", "smoked eel")]),
        ("named_otherwise.csv", [(1, "twelve locks"), (2, "sells smoked eel")]),
        ("minus_one.json", [("1", "Nora Quill"), ("2", "1871")]),
        ("no_answer.json", [("1", "twelve")]),
    ],
)
def test_the_files_of_other_tools(name, wanted):
    assert answers_in(FILES / name) == wanted


def test_what_is_skipped_or_looked_up_is_counted():
    read_rows(FILES / "no_answer.json", counts := Counter())
    read_rows(FILES / "minus_one.json", counts)
    assert counts == {
        "unanswerable questions skipped": 2,
        "rows where answer_start was wrong, so the nearest match is used": 1,
    }
    assert len(read_rows(FILES / "no_answer.json", Counter(), needs_answer=False)) == 3


def test_questions_are_found_at_every_level_of_squad(tmp_path):
    paragraph = {"context": TEXT, "qas": [{"id": "q", "question": "Whose?", "answers": ["Bo"]}]}
    article = {"title": "T", "text": "All of it.", "paragraphs": [paragraph]}
    for value in (paragraph, article, [article], {"data": [paragraph]}, {"data": [article]}):
        assert answers_in(saved(tmp_path, "a.json", json.dumps(value))) == [("q", "Bo")]


def test_mrqa_is_read_by_its_span(tmp_path):
    start = TEXT.rindex("1,500")
    detected = [{"text": "1,500", "char_spans": [[start, start + 4]]}]
    qas = [{"question": "How many?", "answers": ["fifteen hundred"], "detected_answers": detected}]
    path = saved(tmp_path, "a.jsonl", json.dumps({"context": TEXT, "qas": qas}))
    assert read_rows(path, Counter())[0].answer == (start, start + 5)


@pytest.mark.parametrize(
    "header",
    [
        "_id,passage,answer_text,answer_start,question",
        "qid,Paragraph,answer,answer_start,question",
        "id,text,answer,answer_start,question",
        "id,context,text,answer_start,question",
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "piped"])
def test_columns_may_have_their_other_names(tmp_path, name, header):
    path = saved(tmp_path, name, f"{header}\n" + csv_line(["x", TEXT, "Ida's kiln", 0, "What?"]))
    assert answers_in(path) == [("x", "Ida's kiln")]


def test_prose_with_those_words_stays_prose(tmp_path):
    path = saved(tmp_path, "a.txt", "Read the title, text, question, and notes.\nThen answer.")
    assert [r.answer for r in read_requests(path, Problems(path), Selection())] == [None]


def test_a_cell_is_read_as_python_and_numpy_print_it(tmp_path):
    def with_cell(cell):
        rows = ["context", "question", "answers"], [TEXT, "What?", cell]
        return saved(tmp_path, "a.csv", "".join(map(csv_line, rows)))

    texts = ["Ida's kiln", *30 * ["kiln"]]  # So many that NumPy breaks the line.
    arrays = {"text": np.array(texts, object), "answer_start": np.array([0] + 30 * [6], np.int32)}
    for value in (texts, arrays, [{"text": texts[0], "answer_start": 0}]):
        assert answers_in(with_cell(repr(value))) == [(1, "Ida's kiln")]
    assert answers_in(with_cell(repr({name: x[:0] for name, x in arrays.items()}))) == []
    for cell in (str(np.array(["crown", "s"])), f"[open({str(tmp_path / 'ran')!r}, 'w')]"):
        with pytest.raises(UserError, match='line 2: "answers" must be JSON'):
            read_rows(with_cell(cell), Counter())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("context", "answer", "warns"),
    [("In 1972.", "19", 1), ("For 1,500.", "500", 1), ("In 1972, 19.", "19", 0), ("5kg", "5", 0)],
)
def test_a_match_inside_a_number_is_doubted(context, answer, warns):
    assert ("inside a longer number" in locate(context, answer).doubt) == warns
