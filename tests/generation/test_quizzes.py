"""Multiple choice, and each format as its reader would see it."""

import csv
import html
import io
import json
import re
import sqlite3
import zipfile

import pytest

from qg_jax import UserError
from qg_jax.generation.kinds import are_alike
from qg_jax.writers.anki import write_deck
from qg_jax.writers.gift import gift_question
from qg_jax.writers.quiz import Item
from tests import documents
from tests.generation.test_generate import MILL, rows_of
from tests.studies.test_studies import Page

NASTY = ["%50% a=b", "[html]<b>{x}</b>", "a -> b ~ #c: \\n", "[sound:a.mp3] * &amp;\n\n// é"]


def wrong(generator, text, answer, count=4):
    (asked,) = generator.generate(text, answer, choices=count)
    assert asked.choices[asked.correct_choice] == answer
    assert len(set(asked.choices)) == len(asked.choices)
    return set(asked.choices) - {asked.choices[asked.correct_choice]}


def test_wrong_options_are_of_the_answers_kind_and_from_its_text(generator):
    years = wrong(generator, documents.CLEAN, "1871")
    assert len(years) == 3 and years <= {"1902", "1938", "1954", "1961", "1975"}
    assert wrong(generator, documents.CLEAN, "Thomas Ekberg", 2) == {"Nora Quill"}


@pytest.mark.parametrize(
    ("answer", "form"),
    [
        ("$1,500", r"\$[\d,]+"),
        ("95%", r"(\d\d|100)%"),
        ("six weeks", r"[a-z]+ weeks"),
        ("1972", r"19\d\d"),
    ],
)
def test_a_lone_number_gets_others_of_its_form(generator, answer, form):
    options = wrong(
        generator, "In 1972 Ida paid $1,500 for 95% of the mill after six weeks.", answer
    )
    assert len(options) == 3 and all(re.fullmatch(form, option) for option in options)


def test_no_option_is_the_answer_in_other_words(generator):
    text = (
        "The World Health Organization met in 1990. The WHO grew. Ida sold wool to Spain and Peru. "
        "Nora Quill dug twelve locks. Quill drew 12 locks. The canal, or waterway, froze."
    )
    for answer, alias in {
        "The World Health Organization": "WHO",
        "Spain": "Peru",
        "Nora Quill": "Quill",
        "twelve": "12",
        "The canal": "waterway",
    }.items():
        assert not any(alias in option for option in wrong(generator, text, answer, 8))
    assert are_alike("the cities", "a city") and not are_alike("1.5 km", "15 km")


def test_choices_are_checked_and_a_shortage_is_told(generator, caplog):
    with pytest.raises(UserError, match="from 2 to 8"):
        generator.generate(MILL, choices=1)
    assert not wrong(generator, "Ida sang loudly.", "loudly") and "fewer than 4" in caplog.text


def read_gift(text):
    """By the rules of Moodle's importer: (question, [(answer, is right)], general feedback)."""
    escapes = {f"\\{x}": chr(0xE000 + n) for n, x in enumerate("\\:#={}~n")}
    back = {ord(held): "\n" if x == "\\n" else x[1] for x, held in escapes.items()}

    def shown(part):
        return re.sub(r"^\[(html|plain)\]", "", part.strip()).translate(back)

    for block in filter(str.strip, re.split(r"\n\s*\n", text)):
        block = "\n".join(x for x in block.split("\n") if not x.strip().startswith("//"))
        block = re.sub(r"\\.", lambda found: escapes.get(found[0], found[0]), block)
        parts = re.fullmatch(r"::[^:]*::\[html\]([^{}]*)\{([^{}#]*)####([^{}#]*)\}", block.strip())
        question, body, feedback = parts.groups()
        answers = re.findall(r"([=~])(?:%\d+%)?([^=~]*)", body)
        if "~" in body:
            answers = [(html.unescape(shown(x)), mark == "=") for mark, x in answers]
        else:
            assert "->" not in body
            answers = [(re.sub(r"\\(\*)|\*", r"\1", shown(x)), True) for _, x in answers]
        yield html.unescape(shown(question)), answers, html.unescape(shown(feedback))


@pytest.mark.parametrize("text", NASTY)
def test_text_stays_text_in_gift(text):
    flat, item = " ".join(text.split()), Item(1, text, 0, "", text, "")
    several = item._replace(choices=tuple(NASTY), correct_choice=NASTY.index(text))
    options = [(" ".join(x.split()), x == text) for x in NASTY]
    written = gift_question(1, item) + gift_question(2, several)
    assert list(read_gift(written)) == [(flat, [(flat, True)], flat), (flat, options, flat)]


def notes_of(deck):
    database = sqlite3.connect(":memory:")
    database.deserialize(zipfile.ZipFile(deck).read("collection.anki2"))
    query = "SELECT flds FROM notes JOIN cards ON cards.nid = notes.id ORDER BY due"
    return [fields.split("\x1f") for (fields,) in database.execute(query)]


def test_text_stays_text_in_anki():
    write_deck([Item(1, text, 0, "", text, "\x1f") for text in NASTY], "Deck", deck := io.BytesIO())
    for text, (question, _, answer, _) in zip(NASTY, notes_of(deck), strict=True):
        assert html.unescape(question) == html.unescape(answer) == text
        assert not re.search(r"[<\[]", question)


def test_the_extension_chooses_and_a_quiz_is_in_the_texts_order(generate, tmp_path):
    flags = "--text", documents.CLEAN, "--num_questions=5", "--choices=3"
    rows = rows_of(generate(*flags)[1])
    for suffix in ("csv", "gift", "apkg", "HTML"):
        assert generate(*flags, "--output", tmp_path / f"quiz.{suffix}")[0] == 0
    assert (tmp_path / "quiz.csv").read_bytes().startswith(b"\xef\xbb\xbfid,")
    with (tmp_path / "quiz.csv").open(encoding="utf-8-sig") as lines:
        keys = [row[f"choice_{row['correct_choice'].lower()}"] for row in csv.DictReader(lines)]
    assert keys == [row["choices"][row["correct_choice"]] for row in rows]

    rows.sort(key=lambda row: row["answer_start"])
    questions = [row["question"] for row in rows]
    assert [x[0] for x in read_gift((tmp_path / "quiz.gift").read_text())] == questions
    assert [html.unescape(note[0]) for note in notes_of(tmp_path / "quiz.apkg")] == questions
    texts = Page(tmp_path / "quiz.HTML").texts
    assert [text for text in texts if text in questions] == questions
    key = [text[0] for text in texts[texts.index("Answer key") :] if re.match(r"[A-C]\. ", text)]
    assert key == ["ABC"[row["correct_choice"]] for row in rows if len(row["choices"]) > 1]


def test_markup_never_reaches_an_answer_of_a_quiz_or_a_data_set(generate, tmp_path):
    (path := tmp_path / "a.md").write_text(
        "# Mills\n\nIda built **the [old](a.md)** mill.\n\nIt shut."
    )
    flags = "--input", path, "--answer=the old mill"
    (paragraph,) = json.loads(generate(*flags, "--format=squad")[1])["data"][0]["paragraphs"]
    start = paragraph["context"].index("the old mill")
    assert paragraph["qas"][0]["answers"] == [{"text": "the old mill", "answer_start": start}]
    (row,) = rows_of(generate(*flags, "--format=qa")[1])
    assert list(row) == ["id", "title", "context", "question", "answers"]
    assert row["context"] == "Ida built the old mill."
    assert row["answers"] == {"text": ["the old mill"], "answer_start": [10]}
    assert next(read_gift(generate(*flags, "--format=gift")[1]))[1][0][0] == "the old mill"
