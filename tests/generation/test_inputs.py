"""Questions from the files that people bring."""

import json
import re
from pathlib import Path

import pytest

from qg_jax.generation import topics
from qg_jax.generation.requests import text_request
from qg_jax.runtime import assets
from tests import documents
from tests.generation.test_generate import MILL, SENTENCES, rows_of

FILES = Path(__file__).parents[1] / "readers" / "files"


@pytest.mark.parametrize(
    ("name", "sentences", "never"),
    [
        ("pasted.txt", 4, r"-|\b(com|pleted|de|signed|govern|ment|reser|voir|lime|stone)\b"),
        ("glyphs.txt", 3, r"[^ -~]"),
        ("sections.txt", 3, r"History|Engineering|Works|Decline|Closure"),
        ("notes.txt", 7, r"•|-|Key facts"),
        ("cited.txt", 5, r"\[|\]|citation"),
        ("lecture.vtt", 2, r"\d:\d|-->|WEBVTT"),
        ("page.html", 2, r"[<>=]|&amp|color|href"),
        ("notice.txt", 4, r"[A-Z]{3}"),
        ("run_on.txt", 4, r"\.\w"),
        ("highlighted.txt", 1, r"hl|[<>]"),
        ("formulas.md", 3, r"(?<!= )\\frac|int_|^[^$]*\$[^$]*$"),
        ("links.txt", 1, r"(?<!https://)example|maps\?(?!id=4&x=2|$)"),
        ("short_forms.txt", 1, r"approx(?!\.)"),
    ],
)
def test_each_sentence_of_a_rough_text_gets_a_clean_question(generate, name, sentences, never):
    status, out, _ = generate("--input", FILES / name)
    rows, text = rows_of(out), (FILES / name).read_text()
    assert status == 0 and len(rows) == len({row["sentence"] for row in rows}) == sentences
    assert not [row["question"] for row in rows if re.search(never, row["question"])]
    for row in rows:
        assert row["answer"] in row["sentence"] and not re.search(r"[•\[$\\/<]", row["answer"])
        assert name.endswith(("vtt", "html")) or text.startswith(row["answer"], row["answer_start"])
    if name == "highlighted.txt":
        assert rows[0]["answer"] == "twelve"
    if name in ("links.txt", "short_forms.txt"):
        assert rows[0]["sentence"] == text.strip()


def test_no_answer_comes_from_a_formula_or_an_address(generate):
    for name, atom in (("formulas.md", r"\$\$?[^$]+\$\$?|\\\(g\\\)"), ("links.txt", r"https\S+")):
        rows = rows_of(generate("--input", FILES / name, "--num_questions=30")[1])
        atoms = [found.span() for found in re.finditer(atom, (FILES / name).read_text())]
        spans = [(row["answer_start"], row["answer_start"] + len(row["answer"])) for row in rows]
        assert spans and not [x for x in spans for a, b in atoms if x[0] < b and a < x[1]]


def test_german_without_accents_gets_the_warning(generate):
    assert "the model is for English" in generate("--input", FILES / "foreign.txt")[2]


def test_a_folder_of_documents_gives_the_questions_of_their_clean_text(generate, tmp_path):
    for n, suffix in ((2, "pdf"), (10, "srt")):
        documents.WRITERS[suffix](tmp_path / f"chapter{n}.{suffix}")
    (tmp_path / "chapter3.pdf").write_bytes(b"%PDF-1.4")
    (tmp_path / "photo.png").touch()
    (tmp_path / "~$lock.docx").touch()
    (output := tmp_path / "out.jsonl").write_text("An earlier run's.")
    status, _, error = generate("--input", tmp_path, "--output", output)
    assert status == 2 and "not read (1): photo.png" in error and "chapter3.pdf" in error
    # The PDF has a title, whose words count as a key term.
    texts = {
        "chapter2.pdf": f"{documents.TITLE}\n\n{documents.CLEAN}",
        "chapter10.srt": documents.CLEAN,
    }
    assert [(Path(row["source"]).name, row["question"]) for row in rows_of(output.read_text())] == [
        (name, row["question"])
        for name, text in texts.items()
        for row in rows_of(generate("--text", text)[1])
    ]


def test_a_second_input_is_read_too(generate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(MILL)
    Path("b.csv").write_text(f"id,context\nx,{MILL}\n,{MILL}\n")
    for flags in (["--input=a.txt", "--input=b.csv"], ["--input", "a.txt", "b.csv"]):
        assert [row["id"] for row in rows_of(generate(*flags)[1])] == ["a.txt", "x", "b.csv:2"]
    assert generate("--input", "a.txt", "c.txt")[:2] == (2, "")


def test_columns_are_mapped_and_carried(generate, tmp_path):
    qas = [{"span": "1972", "question": "Theirs?", "tags": ["a"]}]
    article = {"title": "Mills", "paragraphs": [{"body": MILL, "qas": qas}]}
    (path := tmp_path / "in.json").write_text(json.dumps({"data": [article]}))
    mapped = "--column", "context=body", "--column=answer=span"
    _, out, error = generate("--input", path, *mapped, "--carry=title,tags,question,context,nil")
    (row,) = rows_of(out)
    wanted = {"answer": "1972", "title": "Mills", "tags": ["a"], "input_question": "Theirs?"}
    assert row.items() >= (wanted | {"context": MILL, "nil": None}).items()
    assert "nothing to carry as 'nil'" in error and "not used" not in error


def test_blank_lines_do_not_change_how_much_is_parsed():
    scope, sentences = topics.Scope(True, 128, effort=60), 30 * SENTENCES

    def parsed(gap):
        text = gap.join(" ".join(sentences[i : i + 6]) for i in range(0, len(sentences), 6))
        pieces = topics.pieces_to_parse(text_request(text, None, None, ""), scope)
        return sum(end - start for start, end in pieces)

    assert 0.7 < parsed(" ") / parsed("\n\n") < 1.3


@pytest.mark.parametrize("is_one_text", [False, True])
def test_a_stopped_job_resumes_with_the_same_result(
    generate, generator, tmp_path, monkeypatch, is_one_text
):
    monkeypatch.setattr("qg_jax.generation.pipeline._LONG_TEXT", 1000)
    lines = SENTENCES[:70] if is_one_text else [json.dumps({"text": x}) for x in SENTENCES[:70]]
    (path := tmp_path / "in").write_text("\n".join(lines))
    searcher, reads, limit = generator._pipeline._searcher, [], [10**9]

    def read(*arguments, whole=searcher._read):
        if len(reads) == limit[0]:
            raise KeyboardInterrupt
        reads.append(1)
        return whole(*arguments)

    monkeypatch.setattr(searcher, "_read", read)
    flags = "--input", path, "--choices=3", "--output", (output := tmp_path / "out.csv")
    assert generate(*flags)[0] == 0
    wanted, searches = output.read_bytes(), len(reads)
    output.unlink()
    limit[0] = 2 * searches - 1
    assert generate(*flags)[0] == 130 and list(tmp_path.iterdir()) == [path]
    limit[0] = 10**9
    status, _, error = generate(*flags)
    assert status == 0 and "Resuming" in error and output.read_bytes() == wanted
    assert len(reads) < 3 * searches - 2
    name = assets.fingerprint(str(output))
    assert not list((assets.cache_dir() / "jobs").glob(f"{name}*"))
