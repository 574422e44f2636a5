"""Streams the rows of CSV and TSV, as spreadsheets and people write them."""

import csv
import itertools
import logging
import re
from collections import deque
from collections.abc import Iterator
from typing import IO, NamedTuple

from qg_jax.errors import UserError
from qg_jax.readers.fields import BadRow, Problems, field_name

log = logging.getLogger(__name__)

HEADER_LINES = 50
_MAX_CELL_CHARACTERS = 2_000_000


class Header(NamedTuple):
    line: int
    names: list[str]
    delimiter: str
    is_spaced: bool  # As in "id, context, answer".


def find_header(head: str, column: str, tabs_first: bool = False) -> Header | None:
    """The first line that names `column`, split by the delimiter that gives it the most cells."""
    for n, line in enumerate(head.split("\n")[:HEADER_LINES], 1):
        options = []
        for delimiter in "\t,;|" if tabs_first else ",;\t|":
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            if column in (names := [field_name(cell) for cell in cells]):
                options.append(Header(n, names, delimiter, f"{delimiter} " in line))
        if options:
            return max(options, key=lambda header: len(header.names))
    return None


def heads_a_table(head: str, header: Header) -> bool:
    """Unlike a sentence that lists the fields' names, above more sentences."""
    below = _first_rows(head.split("\n")[header.line :], header.delimiter)
    are_names = all(len(name) < 40 and not name.endswith(".") for name in header.names)
    is_wordy = any(name.count("_") > 2 for name in header.names)
    fitting = sum(len(cells) == len(header.names) for cells in below)
    has_cells = not below or any(len(cells) > 1 for cells in below)
    return are_names and (2 * fitting > len(below) if is_wordy else has_cells)


def looks_like_a_table(head: str) -> bool:
    """Whether names stand in the first line, above rows with as many cells."""
    for delimiter in ",;\t":
        names, *rows = _first_rows(head.split("\n"), delimiter) or [[]]
        are_names = all(re.fullmatch(r"(\w+( \w+)?)?", name) for name in names)
        is_even = all(len(cells) == len(names) for cells in rows)
        if len(names) > 1 and rows and are_names and is_even and all(names[1:]):
            return True
    return False


def _first_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    reader = csv.reader((line[:1000] for line in lines[:100]), delimiter=delimiter)
    return list(itertools.islice(filter(None, reader), 5))


def csv_records(
    stream: IO[str], header: Header, problems: Problems
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row after the line on which it starts. Empty rows are no rows."""
    names = header.names
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f'{problems.name}, line {header.line}: two columns are named "{twice[0]}".')
    if any(line.strip(' \t\n,;"') for line in list(itertools.islice(stream, header.line))[:-1]):
        log.info(
            "%s: the header is line %d; what is above it is not read", problems.name, header.line
        )
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    lines, n = _Lines(stream), header.line + 1
    while True:
        try:
            cells = _cells(lines, header)
            if cells is None:
                return
            if any(cell.strip() for cell in cells[len(names) :]):
                raise BadRow(
                    f"{len(cells)} cells, but the header has {len(names)}. "
                    f"Put quotes round a cell that holds {header.delimiter!r}"
                )
            if _has_swallowed_a_row(lines.taken, header):
                log.warning(
                    "%s, lines %d to %d: quotes join these lines into one row, though each could "
                    "be a row. If they are rows, look for a stray quote",
                    *(problems.name, n, n + len(lines.taken) - 1),
                )
            # Files that were joined repeat the header.
            is_header = len(names) > 1 and [field_name(cell[:99]) for cell in cells] == names
            if any(cell.strip(" \t\n\xa0\x1a") for cell in cells) and not is_header:
                pairs = itertools.zip_longest(names, cells, fillvalue="")
                yield f"line {n}", {name: cell for name, cell in pairs if name}
        except BadRow as error:
            problems.add(f"line {n}", error)
        n += len(lines.taken)
        lines.taken.clear()


def _has_swallowed_a_row(taken: list[str], header: Header) -> bool:
    delimiters = len(header.names) - 1
    if len(taken) < 2 or not delimiters:
        return False
    # In prose, a space follows a comma or a semicolon.
    cut = re.compile(re.escape(header.delimiter) + r"(?! )" * (not header.is_spaced))
    return all(len(cut.findall(line)) >= delimiters for line in taken if line.strip())


class _Lines:
    """Remembers the lines of the present row, so that a stray quote cannot swallow later rows."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream, self._returned = stream, deque[str]()
        self.taken: list[str] = []

    def __iter__(self) -> Iterator[str]:
        while line := self._returned.popleft() if self._returned else self._stream.readline():
            self.taken.append(line)
            yield re.sub('" +$', '"', line)  # The reader refuses spaces after a closing quote.

    def keep_only_the_first(self) -> str:
        self._returned.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
        return self.taken[0].rstrip("\n")


def _cells(lines: _Lines, header: Header) -> list[str] | None:
    delimiter = header.delimiter
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=header.is_spaced, strict=True)
    try:
        return next(reader, None)
    except csv.Error as error:
        line = lines.keep_only_the_first()
        if "limit" in str(error):
            raise BadRow(
                f"a cell of more than {_MAX_CELL_CHARACTERS:,} characters, or an unclosed quote"
            ) from error
        # TSV is often written with no quoting at all, and then a quote is only text.
        if delimiter == "\t" and line.count("\t") == len(header.names) - 1:
            return line.split("\t")
        raise BadRow(
            'a quoted cell is not closed, or holds a quote that is not doubled ("")'
        ) from error
