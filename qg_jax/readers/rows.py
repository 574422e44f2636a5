"""Reads rows of text, answer and question, in any of the layouts that people keep them in."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from qg_jax.readers.answers import Match, locate
from qg_jax.readers.fields import (
    BadRow,
    Problems,
    is_blank,
    text_field,
    whole_number,
)
from qg_jax.readers.layouts import answerable_fields, flat_records, with_columns
from qg_jax.readers.records import Reading, read_table
from qg_jax.readers.row import Passage, Row

log = logging.getLogger(__name__)

MAX_CONTEXT_CHARACTERS = 1_000_000  # spaCy's own limit.
NO_ANSWER = "rows without an answer"
_WARNINGS_SHOWN = 3


def read_rows(
    path: Path,
    counts: Counter[str],
    wants_article: Callable[[str], bool] = lambda _: True,
    needs_answer: bool = True,
    columns: Mapping[str, str] | None = None,
) -> list[Row]:
    """Every answerable row of a file for training or testing. Any bad row fails the whole file."""
    problems = Problems(path)
    rows: list[Row] = []
    records = read_table(path, problems, reading=Reading(columns=columns or {}))
    records = with_columns(records, columns or {}, problems.name)
    for place, record in flat_records(records, problems, wants_article):
        try:
            if (fields := answerable_fields(record, counts, needs_answer)) is None:
                continue
            context, question = context_of(fields), text_field(fields, "question")
            if needs_answer or not is_blank(fields.get("answer")):
                answer, offset = text_field(fields, "answer"), offset_of(fields)
                span, doubt = find_answer(context, answer, offset)
            else:
                span, doubt = (0, len(context)), ""
                counts[NO_ANSWER] += 1
            rows.append(Row(id_of(fields, len(rows) + 1), Passage(context), span, question))
        except BadRow as error:
            problems.add(place, error)
            continue
        if doubt:
            counts[f"rows where {doubt}"] += 1
            if counts[f"rows where {doubt}"] <= _WARNINGS_SHOWN:
                log.warning("%s, %s: %s", path, place, doubt)
    problems.raise_any()
    return rows


def context_of(fields: dict[str, Any]) -> str:
    if len(context := text_field(fields, "context")) > MAX_CONTEXT_CHARACTERS:
        raise BadRow(f'"context" is longer than {MAX_CONTEXT_CHARACTERS:,} characters')
    return context


def offset_of(fields: dict[str, Any]) -> int | None:
    """-1, which `str.find` and labelling tools leave, is a wrong offset like any other."""
    is_unfound = re.fullmatch(r"-1([.,]0+)?", str(fields.get("answer_start")).strip())
    if is_unfound and not is_blank(fields.get("answer")):
        return -1
    return whole_number(fields, "answer_start")


def id_of(fields: dict[str, Any], default: str | int) -> str | int:
    if type(name := fields.get("id")) is int:
        return name
    return default if is_blank(name) else text_field(fields, "id").strip()


def find_answer(context: str, answer: str, offset: int | None) -> Match:
    if (match := locate(context, answer, offset)) is None:
        raise BadRow(f"the answer {answer[:60]!r} is not in the context")
    return match
