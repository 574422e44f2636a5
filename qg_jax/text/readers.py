"""Reads rows for training and testing: SQuAD v1.1 or v2.0, JSON Lines, or a JSON list."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from qg_jax.text.answers import locate
from qg_jax.text.example import Passage, Row
from qg_jax.text.fields import BadRow, Problems, fields_of, text_field
from qg_jax.text.records import read_table

log = logging.getLogger(__name__)

MAX_CONTEXT_CHARACTERS = 1_000_000  # spaCy's own limit.
_WARNINGS_SHOWN = 3


def read_rows(
    path: Path, counts: Counter[str], wants_article: Callable[[str], bool] = lambda _: True
) -> list[Row]:
    """Every answerable row of a file, in order. Any bad row fails the whole file."""
    problems = Problems(path)
    rows: list[Row] = []
    for place, record in _flat_records(path, problems, wants_article):
        try:
            fields = fields_of(record)
            if fields.get("is_impossible") is True:
                counts["unanswerable questions skipped"] += 1
                continue
            row, doubt = _row(fields, default_id=len(rows) + 1)
        except BadRow as error:
            problems.add(place, error)
            continue
        rows.append(row)
        if doubt:
            counts[f"rows where {doubt}"] += 1
            if counts[f"rows where {doubt}"] <= _WARNINGS_SHOWN:
                log.warning("%s, %s: %s", path, place, doubt)
    problems.raise_any()
    return rows


def _flat_records(
    path: Path, problems: Problems, wants_article: Callable[[str], bool]
) -> Iterator[tuple[str, Any]]:
    def children(parent: Any, name: str, place: str) -> Iterator[tuple[int, Any]]:
        if isinstance(parent, dict) and isinstance(parent.get(name), list):
            yield from enumerate(parent[name], 1)
        else:
            problems.add(place, f'"{name}" must be a list')

    for place, record in read_table(path, problems):
        if not (isinstance(record, dict) and "data" in record and "context" not in record):
            yield place, record
            continue
        for a, article in children(record, "data", place):
            if isinstance(article, dict) and not wants_article(str(article.get("title"))):
                continue
            for p, paragraph in children(article, "paragraphs", f"article {a}"):
                for q, item in children(paragraph, "qas", f"article {a}, paragraph {p}"):
                    where = f"article {a}, paragraph {p}, question {q}"
                    if isinstance(item, dict):
                        where += f" (id {item['id']})" if "id" in item else ""
                        item = {**item, "context": paragraph.get("context")}
                    yield where, item


def _row(fields: dict[str, Any], default_id: int) -> tuple[Row, str]:
    context = text_field(fields, "context")
    if len(context) > MAX_CONTEXT_CHARACTERS:
        raise BadRow(f'"context" is longer than {MAX_CONTEXT_CHARACTERS:,} characters')
    question = text_field(fields, "question")
    if "answer" not in fields and "answers" in fields:
        answers = fields["answers"]
        if not isinstance(answers, list) or not answers:
            raise BadRow('"answers" must be a list of one answer or more')
        first = fields_of(answers[0])
        fields = fields | {"answer": first.get("text"), "answer_start": first.get("answer_start")}
    answer = text_field(fields, "answer")
    match = locate(context, answer, _offset(fields.get("answer_start")))
    if match is None:
        raise BadRow(f"the answer {answer[:60]!r} is not in the context")
    name = fields.get("id")
    if type(name) is not int:
        name = default_id if name is None else text_field(fields, "id", may_be_empty=True)
    return Row(name, Passage(context), match.span, question), match.doubt


def _offset(value: Any) -> int | None:
    if value is None or value == "":
        return None
    digits = str(value).strip().removesuffix(".0")
    if not digits.isdecimal() or len(digits) > 18:
        raise BadRow(f'"answer_start" must be a whole number, 0 or more, not {value!r}')
    return int(digits)
