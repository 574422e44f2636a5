"""Questions from the bundled model."""

import csv
import io
import json
import random
import re

import pytest

from qg_jax import Question, QuestionGenerator, UserError
from qg_jax.data import templates
from qg_jax.generation.options import Options
from qg_jax.generation.questions import gives_away
from qg_jax.generation.requests import text_request
from tests.conftest import SQUAD
from tests.runs import ROOT
from tests.studies.test_studies import Page

CASES = SQUAD.parent / "inputs" / "cases.jsonl"
MILL = "Qzarn Žofia built the mill of Nîmes in 1972."
SENTENCES = list(dict.fromkeys(row.passage.text for row in templates.rows("train")))[:150]
CHAPTER = "# Title\n\n```\nx = 1\n```\n\n" + "\n\n".join(f"- {s[:-1]} *again*." for s in SENTENCES)


def rows_of(out):
    return [json.loads(line) for line in out.splitlines()]


def assert_sound(found, text):
    for one in (
        Question(**{k: v for k, v in x.items() if k != "id"}) if isinstance(x, dict) else x
        for x in found
    ):
        assert text[one.answer_start :].startswith(one.answer) and one.answer in one.sentence
        assert one.question.endswith("?") and not one.question[0].islower()
        assert not re.search(r"<unk>|-lrb-|``| [,.?]|  |\b(\w+) \1\b", one.question)
        words = one.question.lower().split()
        triples = list(zip(words, words[1:], words[2:], strict=False))
        assert len(set(triples)) == len(triples)
        assert (one.score == 0) == gives_away(one.question, one.answer) and 0 <= one.score <= 1


def test_copied_names_keep_their_capitals_and_accents(generator):
    assert re.match(r"Who .* Nîmes\b", str(generator.generate(MILL, "qzarn  žofia")[0]))


@pytest.mark.skipif(not CASES.is_file(), reason="needs the cases beside SQuAD")
def test_every_case_of_hard_input(generate, generator, caplog):
    cases = {case["id"]: case for case in map(json.loads, CASES.read_text().splitlines())}
    status, out, error = generate("--input", CASES, "--num_questions=10")
    found = {name: [row for row in rows_of(out) if row["id"] == name] for name in cases}
    assert status == 2 and [row["id"] for row in rows_of(out)] == [
        x for x in cases for _ in found[x]
    ]
    for name, case in cases.items():
        assert_sound(found[name], case["context"])
        assert len({row["question"].lower() for row in found[name]}) == len(found[name])

    def told(name):
        return " ".join(
            re.findall(rf"cases\.jsonl, line {list(cases).index(name) + 1}: (.*)", error)
        )

    answers = {
        "spacing": ("half past\xa0six", 21),
        "letter-case": ("Oslo", 0),
        "twice-first": ("Lyon", 0),
        "twice-second": ("Lyon", 35),
        "inside-a-word": ("art", 22),
        "wrong-offset": ("1972", 20),
        "two-sentences": ("a kiln. It cracked", 10),
        "control-tokens": ("7", 28),
        "accents": ("2004", 36),
        "invented-name": ("1911", 49),
        "short": ("Spiced Cream", 25),
    }
    messages = {
        "wrong-offset": "answer_start was wrong",
        "absent": "'sails' is not in the context",
        "empty": '"context" is empty',
        "no-answer": "of 10 questions, since",
        "too-little": "since",
        "not-english": "the model is for English",
    }
    assert answers.keys() | messages.keys() == cases.keys()
    for name, wanted in answers.items():
        assert {(row["answer"], row["answer_start"]) for row in found[name]} == {wanted}
        assert found[name][0]["sentence"] == cases[name]["context"]
    assert all(message in told(name) for name, message in messages.items())
    assert not found["absent"] + found["empty"] and len(found["no-answer"]) > 1
    for name in ("accents", "invented-name"):
        names = {word.lower(): word for word in cases[name]["context"].split() if word.istitle()}
        copied = [
            w for row in found[name] for w in row["question"][:-1].split() if w.lower() in names
        ]
        assert copied and set(copied) <= set(names.values())
    assert generator.generate(cases["twice-second"]["context"], "Lyon")[0].answer_start == 0
    assert "more than once" in caplog.text


def test_n_best_gives_distinct_questions_best_first(generator):
    found = generator.generate(MILL, 1972, n_best=10)
    assert len({one.question for one in found}) == 10
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)
    assert generator.generate(MILL, "1972", num_questions=10) == found


@pytest.mark.parametrize("n_best", [1, 2, 3])
def test_leaving_later_beams_unpolished_changes_no_question(generator, monkeypatch, n_best):
    def ask():
        asked = [(text, word) for text in SENTENCES[:3] for word in text[:-1].split()[::2]]
        return [generator.generate(text, word, n_best=n_best) for text, word in asked]

    found = ask()
    monkeypatch.setattr("qg_jax.generation.pipeline._has_enough", lambda *_: False)
    assert found == ask()


def test_num_questions_is_exact_and_spread_over_a_markdown_file(generate, tmp_path):
    # Its sentences are alike, since a stretch that has only poor questions is passed over.
    facts = "".join(f"- {s[:-1]} *again*.\n\n" for s in SENTENCES if " built " in s)
    chapter = f"# Title\n\n```\nx = 1\n```\n\n{facts}"
    (path := tmp_path / "chapter.md").write_bytes(chapter.replace("\n", "\r\n").encode("utf-16"))
    status, out, error = generate("--input", path, "--num_questions=5")
    rows = rows_of(out)
    assert status == 0 and "headings (1), code blocks (1)" in error
    assert_sound(rows, chapter)
    assert sorted(5 * row["answer_start"] // len(chapter) for row in rows) == [0, 1, 2, 3, 4]
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    assert not any("*" in row["sentence"] for row in rows)


def test_without_an_answer_each_sentence_gets_a_question(generator):
    text = " ".join(SENTENCES[:6])
    assert [one.sentence for one in generator.generate(text)] == SENTENCES[:6]
    assert generator.generate(MILL, answer_start=MILL.index("1972") + 1)[0].answer == "1972"


def test_a_long_sentence_is_windowed_with_a_warning(generator, caplog):
    text = f"Ida sold {' and '.join(f'{n} nets' for n in range(70))} in 1972."
    (found,) = generator.generate(text, "1972")
    assert found.answer_start == len(text) - 5 and "window" in caplog.text


def test_many_texts_give_what_each_gives_alone(generator):
    texts = SENTENCES[:70]  # They are parsed in several groups, and fill more than a batch.
    answers = [None, *(text.split()[-1][:-1] for text in texts[1:])]
    together = generator.generate(iter(texts), answers)
    for found, text, answer in zip(together, texts, answers, strict=True):
        assert [*map(str, found)] == [*map(str, generator.generate(text, answer))]
    assert generator.generate([]) == []


def test_any_text_gives_sound_questions(generator):
    parts = [
        *MILL.split(),
        *"()\"'“İ河😀\u200b\u0301\x07?.%",
        *("--", "<unk>", "-lrb-", "$5"),
        "\n\n",
        "\r\n",
    ]
    generate = random.Random(0)
    texts = [
        f"x{''.join(w + generate.choice(['', ' ', ' ']) for w in generate.choices(parts, k=9))}"
        for _ in range(60)
    ]
    starts = [generate.choice([None, generate.randrange(len(text.rstrip()))]) for text in texts]
    for text, found in zip(texts, generator.generate(texts, answer_start=starts), strict=True):
        for one in found:
            assert text[one.answer_start :].startswith(one.answer) and one.sentence in text


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((" ",), {}, "is empty"),
        ((b"text",), {}, "must be a str"),
        (([MILL, None],), {}, r"text\[1\] must be a str"),
        (([MILL, MILL], ["1972"]), {}, "2 texts, but answer has 1"),
        (([MILL, MILL], ["1972", "1066"]), {}, r"text\[1\]: the answer '1066'"),
        ((MILL, ["1972"]), {}, "must be text or a number"),
        ((MILL,), {"num_questions": 0}, "1 or more"),
        ((MILL,), {"n_best": None}, "1 or more"),
        ((MILL,), {"answer_start": -1}, "0 or more"),
    ],
)
def test_bad_arguments_are_refused(generator, arguments, options, message):
    with pytest.raises(UserError, match=message):
        generator.generate(*arguments, **options)


def test_every_format_keeps_ids_and_order_and_text_as_text(generate, tmp_path):
    attack = '=cmd() <script>alert("x")</script>\u2028 built the mill in 1972.'
    rows = [
        {"id": "@b", "context": attack, "answer": '<script>alert("x")'},
        {"context": MILL, "answer": 1972},
    ]
    (path := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = "--input", path, "--n_best=2"
    wanted = rows_of(generate(*flags)[1])
    assert [row["id"] for row in wanted] == ["@b", "@b", 2, 2]

    table = list(csv.DictReader(io.StringIO(generate(*flags, "--format=csv")[1])))
    assert not any(cell.startswith(tuple("=+-@")) for row in table for cell in row.values())
    assert [{k: v.removeprefix("'") for k, v in row.items()} for row in table] == [
        {k: str(v) for k, v in row.items()} for row in wanted
    ]

    assert generate(*flags, "--format=squad", "--output", tmp_path / "qa.json")[:2] == (0, "")
    again = rows_of(generate("--input", tmp_path / "qa.json")[1])
    assert [row["id"] for row in again] == ["@b", "@b-2", "2", "2-2"]
    assert [row["answer_start"] for row in again] == [row["answer_start"] for row in wanted]

    generate(*flags, "--format=html", "--output", tmp_path / "quiz.html")
    page = Page(tmp_path / "quiz.html")
    assert "script" not in {tag for tag, _ in page.tags}
    assert {row[key] for row in wanted for key in ("answer", "question")} <= set(page.texts)


def test_the_rows_before_a_broken_end_keep_their_questions(generate, tmp_path, monkeypatch):
    text = json.dumps(3 * [{"context": MILL, "answer": "1972"}])[:-9]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    status, _, error = generate("--input=-", "--output", tmp_path / "out.jsonl")
    assert status == 2 and "standard input, line 1: broken JSON" in error
    assert [row["id"] for row in rows_of((tmp_path / "out.jsonl").read_text())] == [1, 2]
    same = "--input", tmp_path / "out.jsonl", "--output", tmp_path / "out.jsonl"
    assert "would overwrite the input" in generate(*same)[2]


def test_rows_are_read_only_a_little_ahead(generator):
    endless = (text_request(MILL, "1972", None, "", n) for n in range(10**9))
    outcomes = generator._pipeline.ask(endless, Options())
    assert [next(outcomes).request.id for _ in range(3)] == [0, 1, 2] and next(endless).id < 300


def test_a_model_folder_of_format_1_generates():
    generator = QuestionGenerator.load(ROOT / "tests" / "formats" / "v1" / "workdir")
    assert_sound(found := generator.generate(MILL, "1972"), MILL)
    assert len(found) == 1


def test_a_forked_process_is_told_to_spawn(generator, monkeypatch):
    monkeypatch.setattr("os.getpid", lambda: -1)
    for call in (QuestionGenerator.load, lambda: generator.generate(MILL)):
        with pytest.raises(UserError, match="spawn"):
            call()
