import gzip
import json
import random
import unicodedata
from collections import Counter

import pytest

from qg_jax.errors import UserError
from qg_jax.readers.answers import locate
from qg_jax.readers.rows import read_rows

ROWS = [
    {"id": "a", "context": "Zoë built a kiln in 1972.", "answer": "1972", "question": "When?"},
    {"id": 7, "context": "It cost 2.50 “crowns”.", "answer": "2.50", "question": "How much?"},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
QAS = [
    {
        "context": row["context"],
        "qas": [
            {
                "id": row["id"],
                "question": row["question"],
                "answers": [
                    {"text": row["answer"], "answer_start": row["context"].find(row["answer"])}
                ],
            }
        ],
    }
    for row in ROWS
]
SQUAD = json.dumps({"data": [{"title": "T", "paragraphs": QAS}]}, indent=1)


def read(tmp_path, content, counts=None):
    path = tmp_path / "rows.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(path, Counter() if counts is None else counts)


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("\n", "\r"),
        LINES.replace('"context"', '" Context"'),
        LINES.replace('"1972"', "1972").replace('"2.50"', "2.50"),
        *(LINES.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        gzip.compress(LINES.encode(), mtime=0),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        SQUAD,
        gzip.compress(SQUAD.encode(), mtime=0),
    ],
    ids=lambda _: "",
)
def test_files_as_people_save_them_read_alike(tmp_path, content):
    rows = read(tmp_path, content)
    assert [(r.id, r.passage.text, r.answer, r.question) for r in rows] == [
        ("a", ROWS[0]["context"], (20, 24), "When?"),
        (7, ROWS[1]["context"], (8, 12), "How much?"),
    ]


def test_a_line_separator_inside_a_string_stays_text(tmp_path):
    assert "\u2028" in read(tmp_path, LINES.replace(" built", "\u2028built"))[0].passage.text


def test_unanswerable_questions_are_skipped_and_counted(tmp_path):
    document, counts = json.loads(SQUAD), Counter()
    impossible = {"id": "x", "question": "Why?", "answers": [], "is_impossible": True}
    document["data"][0]["paragraphs"][0]["qas"].insert(0, impossible)
    assert [row.id for row in read(tmp_path, json.dumps(document), counts)] == ["a", 7]
    assert counts == {"unanswerable questions skipped": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (LINES + '{"context": "cut', "line 3: broken JSON"),
        (SQUAD[:-40], "broken JSON"),
        ("context,answer\na,b\n", "line 1: broken JSON.*JSON Lines"),
        ("[" * 100_000, "too deep"),
        (json.dumps({"a": 70_000 * "b"}) + "\n{]\n{}", "line 1: .*line 2: broken.*line 3"),
        ("[[[\n" + LINES + "{}", "line 1: broken JSON.*line 4"),
        (LINES + "17\n", "line 3: expected a JSON object"),
        (
            LINES.replace('"answer": "1972"', '"answer": "1066"'),
            "line 1: the answer '1066' is not in",
        ),
        (LINES.replace('"When?"', '"  "'), 'line 1: "question" is empty'),
        (LINES.replace('"When?"', "[1]"), 'line 1: "question" must be text'),
        (LINES.replace('"When?"', '"\\ud83d"'), "line 1: .*surrogate"),
        (LINES.replace('"id": 7', '"answer_start": -3'), 'line 2: "answer_start" must be'),
        (LINES.replace('"context"', '"body"'), 'line 1: "context" is missing\n.*line 2: "context"'),
        (LINES.replace('"id"', '"Answer"'), "line 1: two fields have the same name"),
        (SQUAD.replace('"qas"', '"q"'), 'article 1, paragraph 1: "qas" must be a list'),
        (SQUAD.replace('"text": "2.50"', '"text": "x"'), r"paragraph 2, question 1 \(id 7\): the"),
        (gzip.compress(LINES.encode(), mtime=0)[:-12], "damaged gzip"),
        (LINES.encode().replace(b"cost", b"c\xffst"), "line 2: not valid utf-8"),
        (30 * "{}\n", "and 20 more bad rows"),
    ],
    ids=lambda _: "",
)
def test_bad_input_names_file_row_and_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=f"(?s)rows.json.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("context", "answer", "offset", "span", "doubtful"),
    [
        ("It left at  half past\u00a0six.", "half past six", None, (12, 25), False),
        ("Bergen is wet.", "bergen", None, (0, 6), False),
        ("Rye beat Deal, then Hove beat Rye.", "Rye", 30, (30, 33), False),
        ("Rye beat Deal, then Hove beat Rye.", "Rye", None, (0, 3), True),
        ("Rye beat Deal, then Hove beat Rye.", "Rye", 27, (30, 33), True),
        ("The cart held art.", "art", None, (14, 17), False),
        ("The cart held art.", "art", 5, (5, 8), False),
        ("She said “don’t”.", '"don\'t"', None, (9, 16), False),
        ("In Cafe\u0301 Roma.", "café", None, (3, 8), False),
        ("Of 1,500 men, 500 left.", "500", None, (14, 17), False),
        ("Of 1,500 men.", "1500", None, (3, 8), False),
        ("It is Tes\xadla’s 1914–18.", "tesla 's 1914-18", None, (6, 22), False),
        ("Straße 12 is here.", " 12 ", None, (7, 9), False),
    ],
)
def test_answers_are_found_however_they_are_typed(context, answer, offset, span, doubtful):
    match = locate(context, answer, offset)
    assert (match.span, bool(match.doubt)) == (span, doubtful)


def test_any_run_of_words_is_found_after_retyping():
    generator = random.Random(0)
    for _ in range(200):
        words = [f"{generator.choice(['Žofia', 'İz', 'ﬁn', 'Maß', 'é'])}{i}é" for i in range(8)]
        start = generator.randrange(8)
        wanted = " ".join(words[start : generator.randint(start + 1, 8)])
        typed = unicodedata.normalize("NFD", wanted.upper()).replace(" ", " \t")
        assert " ".join(words)[slice(*locate(" ".join(words), typed).span)] == wanted


CSV = (
    "id,context,answer,question\n"
    "a,Zoë built a kiln in 1972.,1972,When?\n"
    '7,"It cost 2.50, or ""two\ncrowns"".",2.50,How much?\n'
)
CSV_ROWS = [
    ("a", "Zoë built a kiln in 1972.", (20, 24)),
    ("7", 'It cost 2.50, or "two\ncrowns".', (8, 12)),
]


def read_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(tmp_path / name, Counter())


def delimited(mark):
    return CSV.replace(",", mark).replace(f"{mark} or", ", or")


@pytest.mark.parametrize("name", ["rows.csv", "ROWS.TXT"])
@pytest.mark.parametrize(
    "content",
    [
        CSV,
        *map(delimited, (";", "\t", "|", ", ")),
        "sep=;\nMy quiz, with context;;;\n;;;\n" + delimited(";") + ";;;\n\n",
        CSV.replace("id,context,answer", ' ID ,"Context",Answer ').replace("\n", "\r\n"),
        CSV.replace("?\n", "?,,\n").replace(",1972,", ",1972.0,"),
        CSV.replace("When?\n", "When?\nid,context,answer,question\n"),
        *(CSV.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")),
        gzip.compress(CSV.encode(), mtime=0),
    ],
    ids=lambda _: "",
)
def test_tables_as_people_save_them_read_alike(tmp_path, name, content):
    assert [
        (r.id, r.passage.text, r.answer) for r in read_named(tmp_path, name, content)
    ] == CSV_ROWS


def test_a_quote_in_unquoted_tsv_is_text(tmp_path):
    content = 'context\tanswer\tquestion\n"Go," she said.\tshe\tWho?\n"Open\tOpen\tWhat?\n'
    assert [r.passage.text for r in read_named(tmp_path, "a.tsv", content)] == [
        '"Go," she said.',
        '"Open',
    ]


def test_hugging_faces_layout_and_indented_objects_are_read(tmp_path):
    rows = [
        {"context": "a b a", "question": "Q?", "answers": {"text": text, "answer_start": start}}
        for text, start in ((["a", "b"], [4, 2]), ([], []))
    ]
    indented = "\n".join(json.dumps(row, indent=1) for row in rows)
    for content in (json.dumps(rows), json.dumps({"data": rows}), indented):
        assert [row.answer for row in read(tmp_path, content)] == [(4, 5)]


def test_a_list_streams_whatever_the_size_of_the_buffer(tmp_path, monkeypatch):
    wanted, text = read(tmp_path, 3 * LINES), json.dumps(3 * ROWS, indent=2)
    for size in range(1, 40):
        monkeypatch.setattr("qg_jax.readers.json_rows._CHUNK", size)
        assert read(tmp_path, text) == wanted
        with pytest.raises(UserError, match="line 37: broken JSON at column 4"):
            read(tmp_path, text[:-2] + "x]")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV.replace("context", "body"), 'no column named "context".*id,body'),
        ("a.csv", CSV.replace("id,", "Answer,"), 'line 1: two columns are named "answer"'),
        ("a.csv", CSV.replace("kiln", "kiln, then"), "line 2: 5 cells, but the header has 4"),
        (
            "a.csv",
            CSV.replace("Zoë", '"Zoë') + "9,x,y,z",
            "line 2: a quoted cell.*\n.*line 5: the answer",
        ),
        ("a.csv", b"PK\x03\x04rest", "not a whole Word or Excel file"),
        ("a.txt", b"text\n\0\0", "line 2: a NUL byte"),
        ("a.md", "Only prose.", "is plain text, but rows are needed"),
        ("a.json", LINES.replace('"id": 7', '"answer": 7'), "line 2: two fields have the same"),
        ("a.json", LINES.replace('"a"', 101 * "[" + 101 * "]"), "line 1: .*the limit is 100"),
    ],
    ids=lambda _: "",
)
def test_an_unclear_file_gets_its_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_named(tmp_path, name, content)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("textfile.MAX_FILE_BYTES", "larger than 999 bytes"),
        ("textfile.MAX_PIECE_CHARACTERS", "a line of more than 999"),
        ("records.MAX_TEXT_CHARACTERS", "one text of more than 999"),
    ],
)
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(f"qg_jax.readers.{limit}", 999)
    with pytest.raises(UserError, match=message):
        read_named(tmp_path, "a.txt.gz", gzip.compress(5000 * b"a"))
