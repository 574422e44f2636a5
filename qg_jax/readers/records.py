"""The one way in for users' files: streams the records of any format."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from qg_jax.errors import UserError
from qg_jax.readers import csv_rows, formats, typed_rows
from qg_jax.readers.documents.document import Document
from qg_jax.readers.documents.markdown import read_markdown
from qg_jax.readers.documents.pdf import read_pdf
from qg_jax.readers.documents.subtitles import read_subtitles
from qg_jax.readers.documents.webpage import read_html
from qg_jax.readers.documents.word import read_docx
from qg_jax.readers.fields import Problems
from qg_jax.readers.json_rows import json_records
from qg_jax.readers.layouts import OTHER_NAMES
from qg_jax.readers.textfile import as_text, open_bytes

log = logging.getLogger(__name__)

MAX_TEXT_CHARACTERS = 20_000_000
_HEAD = 1 << 16
_FIELDS = {"id", "answer", "answers", "answer_start", "question", "reference"}
_DOCUMENTS = {
    "text": Document.plain,
    "markdown": read_markdown,
    "html": read_html,
    "subtitles": read_subtitles,
}
Records = Iterator[tuple[str, Any]]


class Reading(NamedTuple):
    """What the user has said about a file."""

    format: str | None = None
    columns: Mapping[str, str] = {}  # The file's name for each of our fields.


def read_records(
    path: Path, problems: Problems, column: str = "context", reading: Reading | None = None
) -> Records:
    """Each record after its place. A file that is one text has one record, a `Document`.

    A table is known by a header that has `column`.
    """
    with open_bytes(path) as raw:
        yield from records_of(raw, path, problems, column, reading or Reading())


def read_table(
    path: Path, problems: Problems, column: str = "context", reading: Reading | None = None
) -> Records:
    """The same, where a text would be of no use."""
    for place, record in read_records(path, problems, column, reading):
        if isinstance(record, Document):
            kind = "plain text" if record.format in ("text", "markdown") else "a document"
            raise UserError(
                f"{problems.name} is {kind}, but rows are needed here: JSON, JSON Lines, or "
                f'a table with a column named "{column}".'
            )
        yield place, record


def records_of(
    raw: IO[bytes], path: Path, problems: Problems, column: str, reading: Reading
) -> Records:
    """`path` gives only the file's name."""
    name, binary = problems.name, formats.binary_format(raw, problems.name)
    if reading.format and reading.format != binary and (binary or reading.format in formats.BINARY):
        raise UserError(f"{name} is {binary or 'text'}, but --input_format is {reading.format}.")
    mapped = reading.columns.get(column)
    columns = (mapped,) if mapped else (column, *OTHER_NAMES.get(column, ()))
    raw.seek(0)
    if not binary:
        with as_text(raw, name) as stream:
            yield from _of_text(stream, formats.named_format(path), problems, columns, reading)
        return
    with _damage_reported(name, binary):
        if binary == "xlsx":
            yield from typed_rows.xlsx_records(raw, columns, problems)
        elif binary == "parquet":
            yield from typed_rows.parquet_records(raw, name)
        else:
            yield _whole(read_pdf(raw, name) if binary == "pdf" else read_docx(raw), name)


def _of_text(
    stream: IO[str], named: str | None, problems: Problems, columns: tuple[str, ...], given: Reading
) -> Records:
    name, head = problems.name, stream.read(_HEAD)
    while head and not head.strip("\ufeff \t\n\x1a"):
        head = stream.read(_HEAD)
    if not head:
        raise UserError(f"{name} is empty.")
    stream.seek(0)
    kind = given.format or formats.text_format(head, named)
    if kind == "json":
        yield from json_records(stream, head, problems)
        return
    headers = (csv_rows.find_header(head, column, kind == "tsv") for column in columns)
    header, is_table = next(filter(None, headers), None), kind in ("csv", "tsv")
    is_open = not given.format and named in (None, "text") and kind in (None, "markdown")
    is_meant = header and (given.columns or _has_our_fields(header.names, columns[0]))
    if header and (is_table or (is_open and is_meant and csv_rows.heads_a_table(head, header))):
        yield from csv_rows.csv_records(stream, header, problems)
        return
    if is_table or (is_open and not named and csv_rows.looks_like_a_table(head)):
        raise UserError(
            f'{name} has no column named "{columns[0]}" in its first {csv_rows.HEADER_LINES} '
            f"lines. It starts with {head.strip().partition(chr(10))[0][:80]!r}."
            + _remedy(columns[0], is_table)
        )
    if is_open and csv_rows.looks_like_a_table(head):
        log.warning("%s looks like a table, but is read as prose. See --input_format", name)
    if len(text := stream.read(MAX_TEXT_CHARACTERS + 1)) > MAX_TEXT_CHARACTERS:
        raise _too_long(name)
    with _damage_reported(name, kind or "text"):
        yield _whole(_DOCUMENTS[kind or "text"](text), name)


def _whole(document: Document, name: str) -> tuple[str, Document]:
    if len(document.text) > MAX_TEXT_CHARACTERS:
        raise _too_long(name)
    if not document.text.strip() and document.format != "markdown":
        raise UserError(f"{name} holds no text.")
    return "line 1", document


def _too_long(name: str) -> UserError:
    return UserError(f"{name} is one text of more than {MAX_TEXT_CHARACTERS:,} characters.")


def _remedy(column: str, is_table: bool) -> str:
    mapping = " To use another, give --column context=NAME, or data.columns in training."
    return mapping * (column == "context") + " If it is prose, give --input_format=text." * (
        not is_table
    )


def _has_our_fields(names: list[str], column: str) -> bool:
    """Prose can have "Context" as a heading, or ", context," in a sentence."""
    if column not in names:  # "Text" is so common a word that every cell must be a field's name.
        return bool(_FIELDS & set(names)) and set(names) <= _FIELDS.union(*OTHER_NAMES.values())
    return bool(_FIELDS & set(names))


@contextmanager
def _damage_reported(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # What a damaged file raises in these libraries has no common base.
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise UserError(f"{name} cannot be read as {kind}, and may be damaged: {cause}") from error
