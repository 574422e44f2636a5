"""Streams the requests in a user's files and folders."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qg_jax.errors import UserError
from qg_jax.generation.requests import Request, request_for
from qg_jax.readers import rows
from qg_jax.readers.documents.document import Document
from qg_jax.readers.fields import BadRow, Problems, field_name, fields_of
from qg_jax.readers.formats import named_format
from qg_jax.readers.layouts import answerable_fields, flat_records, with_columns
from qg_jax.readers.records import Reading, read_records

log = logging.getLogger(__name__)

_KNOWN_FIELDS = {
    *("id", "context", "question", "answer", "answer_start", "answers"),
    *("is_impossible", "detected_answers"),
}
_NAMES_SHOWN = 10


class Selection(NamedTuple):
    """What to take from each file."""

    reading: Reading = Reading()
    carry: Sequence[str] = ()  # Fields that go on to the output.
    answer: Mapping[str, Any] = {}  # The answer's fields, for a file that is one text.


def files_in(paths: Iterable[Path], output: Path | None) -> list[Path]:
    """Each file once. A folder gives those that we can read, in the order of their names."""
    found: dict[Path, Path] = {}
    for path in paths:
        if str(path) != "-" and not path.exists():
            raise UserError(f"{path}: No such file or directory.")
        for file in _of_folder(path, output) if path.is_dir() else [path]:
            if found.setdefault(file.resolve(), file) is not file:
                log.warning("%s is given twice, and is read once", file)
    return list(found.values())


def read_requests(
    path: Path, problems: Problems, selection: Selection, is_one_of_many: bool = False
) -> Iterator[Request]:
    records = read_records(path, problems, reading=selection.reading)
    return requests_of(records, problems, selection, is_one_of_many)


def requests_of(
    records: Iterable[tuple[str, Any]],
    problems: Problems,
    selection: Selection,
    is_one_of_many: bool = False,
) -> Iterator[Request]:
    """Among many files, a default id has its file's name, and so has a field `source`."""
    counts: Counter[str] = Counter()
    carry, number, name = [*map(field_name, selection.carry)], 0, problems.name
    unused, absent = {*carry, *selection.reading.columns.values()}, {*carry} - {"context", "source"}
    records = with_columns(records, selection.reading.columns, name)
    inherited = [field for field in carry if field not in _KNOWN_FIELDS]
    for place, record in flat_records(records, problems, bare=True, inherited=inherited):
        where, default = f"{name}, {place}", number + problems.count + counts.total() + 1
        try:
            if isinstance(record, Document):
                request = request_for(name, name if is_one_of_many else 1, record, selection.answer)
                request, fields = request._replace(is_row=False), {}
            elif any(value is not None for value in selection.answer.values()):
                raise UserError(f"{name} holds rows, so its answers go in its own rows.")
            elif (found := answerable_fields(record, counts)) is not None:
                if new := found.keys() - _KNOWN_FIELDS - unused if len(unused) < 20 else ():
                    log.warning("%s: not used: %s", where, ", ".join(map(repr, sorted(new))))
                    unused.update(new)
                own_id = rows.id_of(found, f"{name}:{default}" if is_one_of_many else default)
                request = request_for(where, own_id, Document.plain(rows.context_of(found)), found)
                fields = found | fields_of(record) if carry else {}
            else:
                continue
        except BadRow as error:
            problems.add(place, error)
            continue
        number += 1
        absent -= fields.keys()
        fields = {"source": name} | fields | {"context": request.document.original}
        carried = {given: fields.get(x) for given, x in zip(selection.carry, carry, strict=True)}
        yield request._replace(carried=({"source": name} if is_one_of_many else {}) | carried)
    for what, count in counts.items():
        log.warning("%s: %s: %d", name, what, count)
    if absent and number:
        log.warning("%s has nothing to carry as %s", name, ", ".join(map(repr, sorted(absent))))


def count_rows(path: Path, reading: Reading) -> int | None:
    """Quietly, since reading them has reported or will report whatever is wrong."""
    problems, package = Problems(path), logging.getLogger("qg_jax")
    level = package.level
    package.setLevel(logging.ERROR)
    try:
        records = with_columns(read_records(path, problems, reading=reading), reading.columns, "")
        return sum(1 for _ in flat_records(records, problems, bare=True))
    except UserError:
        return None
    finally:
        package.setLevel(level)


def _of_folder(folder: Path, output: Path | None) -> list[Path]:
    read, others = list[Path](), list[Path]()
    for file in sorted(folder.rglob("*"), key=_natural_order):
        parts = file.relative_to(folder).parts
        # Hidden files, Word's locks, and what an earlier run of the same command wrote.
        is_no_input = any(part.startswith((".", "~$")) for part in parts)
        if file.is_file() and not is_no_input and file.resolve() != (output and output.resolve()):
            # A browser saves a page's pictures and frames beside it, in NAME_files.
            is_of_a_page = any(part.endswith("_files") for part in parts[:-1])
            (read if named_format(file) and not is_of_a_page else others).append(file)
    if others:
        names = ", ".join(str(file.relative_to(folder)) for file in others[:_NAMES_SHOWN])
        log.warning("%s: files that are not read (%d): %s", folder, len(others), names)
    if not read:
        raise UserError(f"{folder} has no file in a format that can be read.")
    return read


def _natural_order(path: Path) -> list[Any]:
    """Chapter 2 comes before chapter 10."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if n % 2 else part for n, part in enumerate(parts)]
