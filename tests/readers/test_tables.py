"""Excel and Parquet, other names for columns, and the doubts between a table and prose."""

import datetime
import sys
from collections import Counter

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from qg_jax.data.settings import DataSettings
from qg_jax.data.sources import source_of
from qg_jax.errors import UserError
from qg_jax.readers.documents.document import Document
from qg_jax.readers.fields import Problems
from qg_jax.readers.records import Reading, read_records
from qg_jax.readers.rows import read_rows
from qg_jax.readers.textfile import read_lines

TEXT = "On 4 May 1972 it cost 2.50, or 20% of 1,500, in room 007."


def answers(rows):
    return [row.passage.text[slice(*row.answer)] for row in rows]


def test_excels_cells_are_read_as_it_shows_them(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Rows")
    for row in (["My quiz"], [], ["Context", "Answer", "Question"]):
        sheet.append(row)
    cells = {"General": 1972.0, "0.00": 2.5, "0%": 0.2, "#,##0": 1500, "000": 7}
    for form, value in (cells | {"d mmmm yyyy": datetime.datetime(1972, 5, 4)}).items():
        sheet.append([TEXT, value, "Q?"])
        sheet.cell(sheet.max_row, 2).number_format = form
    book.save(path := tmp_path / "rows.xlsx")
    assert answers(read_rows(path, Counter())) == [
        "1972",
        "2.50",
        "20%",
        "1,500",
        "007",
        "4 May 1972",
    ]
    assert "not read: Sheet" in caplog.text
    sheet.append([TEXT, "kiln", "Q?"])
    book.save(path)
    with pytest.raises(UserError, match=r"rows\.xlsx, sheet Rows, row 10: the answer 'kiln'"):
        read_rows(path, Counter())


def test_parquet_in_hugging_faces_and_pandas_layouts(tmp_path, monkeypatch):
    nested = {"answers": {"text": ["1972"], "answer_start": [9]}}
    for fields in (nested, {"answer": 1972.0, "answer_start": float("nan")}):
        table = pyarrow.Table.from_pylist([{"context": TEXT, "question": "Q?", **fields}])
        parquet.write_table(table, path := tmp_path / "rows.parquet")
        assert answers(read_rows(path, Counter())) == ["1972"]
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match=r"rows\.parquet is Parquet.*\[parquet\]"):
        read_rows(path, Counter())


@pytest.mark.parametrize(
    "content",
    [
        f'Body Text,span,answer,question\n"{TEXT}",1972,unused,Q?\n',
        f'{{"body_text": "{TEXT}", "qas": [{{"span": "1972", "question": "Q?"}}]}}',
    ],
)
def test_training_reads_any_column(tmp_path, content):
    (path := tmp_path / "rows.dat").write_text(content)
    data = {part: str(path) for part in ("train", "dev", "test")}
    source = source_of(DataSettings(**data, columns="context=Body Text,answer=span"), "train")
    assert answers(source.read(Counter())) == ["1972"]
    assert source.digest != source_of(DataSettings(**data), "train").digest
    with pytest.raises(UserError, match=r"data\.columns takes FIELD=NAME"):
        source_of(DataSettings(**data, columns="body=context"), "train")


def records(path, content, format_=None):
    path.write_text(content)
    return [record for _, record in read_records(path, Problems(path), reading=Reading(format_))]


@pytest.mark.parametrize(
    "content",
    [
        "Each row has these fields:\nid, context, question\nThe first is a number.\n",
        "Each row has an id, context, question, and answer.\nIda wrote them, we think.\n",
    ],
)
def test_prose_that_names_our_fields_is_prose(tmp_path, content):
    assert isinstance(records(tmp_path / "notes.txt", content)[0], Document)


def test_the_format_settles_a_doubt(tmp_path):
    table, path = "id,body\n1,Bees hum.\n2,Ants dig.\n", tmp_path / "piped"
    with pytest.raises(UserError, match=r'no column named "context".*--column.*--input_format'):
        records(path, table)
    assert records(path, table, "text")[0].text == table
    assert records(path, "context\nBees hum.\n", "csv") == [{"context": "Bees hum."}]
    with pytest.raises(UserError, match="is text, but --input_format is pdf"):
        records(path, table, "pdf")


def test_stray_quotes_that_merge_rows_get_a_warning(tmp_path, caplog):
    assert len(records(tmp_path / "a.csv", 'id,context\n1,"Bees, hum,\nand, dig."\n')) == 1
    assert not caplog.text
    records(tmp_path / "a.csv", 'id,context\n1,"Bees hum.\n2,Ants dig 2"\n')
    assert "a.csv, lines 2 to 3" in caplog.text


@pytest.mark.parametrize(
    "text", ["“the café”…", 9000 * "plain words, line after line\n" + "café"], ids=len
)
def test_windows_1252_is_read(tmp_path, text):
    (path := tmp_path / "a.txt").write_bytes(text.encode("cp1252"))
    assert read_lines(path) == text.split("\n")
