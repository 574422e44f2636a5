"""Streams the rows of Parquet and Excel files, whose cells have types, as JSON's values."""

import datetime
import itertools
import logging
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import IO, Any

from qg_jax.errors import UserError
from qg_jax.readers.csv_rows import HEADER_LINES
from qg_jax.readers.fields import Decimal, Problems, field_name

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 1024


def parquet_records(raw: IO[bytes], name: str) -> Iterator[tuple[str, Any]]:
    try:
        from pyarrow import parquet
    except ImportError as error:
        raise UserError(
            f'{name} is Parquet, which needs the parquet extra: pip install ".[parquet]".'
        ) from error
    batches = parquet.ParquetFile(raw).iter_batches(_ROWS_AT_ONCE, use_threads=False)
    for n, row in enumerate(itertools.chain.from_iterable(x.to_pylist() for x in batches), 1):
        yield f"row {n}", _plain(row)


def xlsx_records(
    raw: IO[bytes], columns: Sequence[str], problems: Problems
) -> Iterator[tuple[str, Any]]:
    """From every visible sheet that has one of `columns`. A formula gives its saved value."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it lacks.
        book = openpyxl.load_workbook(raw, read_only=True, data_only=True)
    passed_over = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs write wrong ones.
        rows = enumerate(([_shown(cell) for cell in row] for row in sheet.iter_rows()), 1)
        starts = ([*map(field_name, cells)] for _, cells in itertools.islice(rows, HEADER_LINES))
        names = next((names for names in starts if _is_header(names, columns)), None)
        if names is None or sheet.sheet_state != "visible":
            passed_over.append(sheet.title)
            continue
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise UserError(
                f'{problems.name}, sheet {sheet.title}: two columns are named "{twice[0]}".'
            )
        for n, cells in rows:
            if any(cell.strip() for cell in cells) and [*map(field_name, cells)] != names:
                pairs = itertools.zip_longest(names, cells, fillvalue="")
                yield f"sheet {sheet.title}, row {n}", {name: x for name, x in pairs if name}
    if len(passed_over) == len(book.worksheets):
        raise UserError(
            f'{problems.name} has no sheet with a column named "{columns[0]}" in its first '
            f"{HEADER_LINES} rows."
        )
    if passed_over:
        log.warning(
            '%s: these sheets are hidden or have no column "%s", and are not read: %s',
            *(problems.name, columns[0], ", ".join(passed_over)),
        )


def _is_header(names: Sequence[str], columns: Sequence[str]) -> bool:
    return any(column in names for column in columns)


def _shown(cell: Any) -> str:
    """Excel makes a number or a date of a typed answer, so it is spelled as the cell shows it."""
    value, form = cell.value, (cell.number_format or "").partition(";")[0]
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return _date(value, form)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value).replace("_x000D_", "")
    if not (digits := re.search(r"[#,]*0+(?:\.(0+))?", form)) or "E" in form.upper():
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    number, places = value * (100 if "%" in form else 1), len(digits[1] or "")
    width = digits[0].count("0") + bool(places)
    return f"{number:0{width}{',' * (',' in digits[0])}.{places}f}" + "%" * ("%" in form)


def _date(day: datetime.datetime, form: str) -> str:
    codes = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "dd": "%d"}
    codes |= {"m": str(day.month), "d": str(day.day)}
    form = re.sub(r'\[.*?\]|[\\"%]|\s*h.*', "", form.lower())
    return day.strftime(re.sub("y+|m+|d+", lambda found: codes.get(found[0], "%A"), form))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(x) for x in value]
    if isinstance(value, float):  # pandas keeps a column with gaps as floats, and a gap as NaN.
        return None if math.isnan(value) else Decimal(repr(value).removesuffix(".0"))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int) else str(value)
