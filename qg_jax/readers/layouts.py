"""Turns the layouts of other tools and data sets into flat rows with our field names."""

import ast
import io
import itertools
import json
import logging
import re
import tokenize
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from qg_jax.errors import UserError
from qg_jax.readers.fields import BadRow, Problems, field_name, fields_of, is_blank

log = logging.getLogger(__name__)

# The first of these that a row has is used, where it lacks our own name.
OTHER_NAMES = {
    "context": ("passage", "paragraph", "text"),
    "answer": ("answer_text",),
    "id": ("qid", "_id"),
}


_MAPPABLE = ("context", "question", "answer", "answer_start", "answers", "id")


def column_mapping(pairs: Iterable[str], key: str) -> dict[str, str]:
    """From texts such as `context=body,answer=span`, which the flag or config `key` gave."""
    mapping = {}
    for text in filter(None, pairs):
        for pair in re.split(r",(?=\s*\w+\s*=)", text):
            ours, _, theirs = map(field_name, pair.partition("="))
            if ours not in _MAPPABLE or not theirs or ours in mapping:
                raise UserError(
                    f"{key} takes FIELD=NAME, once for each FIELD of {', '.join(_MAPPABLE)}; "
                    f"not {pair!r}."
                )
            mapping[ours] = theirs
    return mapping


def with_columns(
    records: Iterable[tuple[str, Any]], columns: Mapping[str, str], name: str
) -> Iterator[tuple[str, Any]]:
    """Each mapped field under our name. A name that the first row lacks is likely a slip."""

    def renamed(record: Any) -> Any:
        if isinstance(record, list):
            return [renamed(item) for item in record]
        if not isinstance(record, dict):
            return record
        present = {field_name(key) for key in record}
        mapped = {ours: theirs for ours, theirs in columns.items() if theirs in present}
        found.update(mapped.values())
        kept = {
            key: renamed(value) if field_name(key) in ("data", "paragraphs", "qas") else value
            for key, value in record.items()
            if field_name(key) not in columns
        }
        return type(record)(kept | {ours: _child(record, x) for ours, x in mapped.items()})

    found: set[str] = set()
    for n, (place, record) in enumerate(records):
        record = renamed(record) if columns else record
        if not n and (absent := [x for x in columns.values() if x not in found]):
            log.warning("%s, %s: there is no column named %r", name, place, absent[0])
        yield place, record


def flat_records(
    records: Iterable[tuple[str, Any]],
    problems: Problems,
    wants_article: Callable[[str], bool] = lambda _: True,
    bare: bool = False,
    inherited: Collection[str] = (),
) -> Iterator[tuple[str, Any]]:
    """Unfolds SQuAD's layout, from whichever of its levels a record is.

    With `bare`, a paragraph without questions is a row too. A row takes the `inherited` fields
    that it lacks from its paragraph and its article.
    """

    def children(parent: Any, name: str, place: str) -> list[tuple[int, Any]]:
        if isinstance(found := _child(parent, name), list):
            return list(enumerate(found, 1))
        problems.add(place, f'"{name}" must be a list')
        return []

    def passed_down(parent: Any) -> dict[str, Any]:
        return {name: x for name in inherited if (x := _child(parent, name)) is not None}

    def of_paragraph(paragraph: Any, place: str) -> Iterator[tuple[str, Any]]:
        context, shared = _context(paragraph), passed_down(paragraph)
        if bare and context is not None and not _child(paragraph, "qas"):
            yield place, shared | {"context": context}
            return
        for q, item in children(paragraph, "qas", place):
            name = "" if _child(item, "id") is None else f" (id {_child(item, 'id')})"
            if isinstance(item, dict):
                item = _with_defaults(type(item)(item | {"context": context}), shared)
            yield f"{place}, question {q}{name}", item

    def of_article(article: Any, place: str) -> Iterator[tuple[str, Any]]:
        if not isinstance(article, dict) or wants_article(str(_child(article, "title"))):
            for p, paragraph in children(article, "paragraphs", place):
                titled = _with_defaults(paragraph, passed_down(article))
                yield from of_paragraph(titled, f"{place}, paragraph {p}")

    def of_row(row: Any, place: str) -> Iterable[tuple[str, Any]]:
        qas = _child(row, "qas")
        return of_paragraph(row, place) if qas and isinstance(qas, list) else [(place, row)]

    for n, (place, record) in enumerate(records):
        if _context(record) is not None:
            yield from of_row(record, place)
        elif _child(record, "data") is not None:
            for a, item in children(record, "data", place):
                is_row = _context(item) is not None
                yield from of_row(item, f"row {a}") if is_row else of_article(item, f"article {a}")
        elif _child(record, "paragraphs") is not None:
            yield from of_article(record, place)
        elif n or _child(record, "header") is None:  # MRQA's first line describes the file.
            yield place, record


def answerable_fields(
    record: Any, counts: Counter[str], needs_answer: bool = True
) -> dict[str, Any] | None:
    """A row's fields, with the first of its `answers` as `answer`. None if it is unanswerable.

    Unless `needs_answer`, a question whose `answers` is an empty list still counts as a row.
    """
    fields = _with_our_names(fields_of(record))
    answers = fields.get("answers") if is_blank(fields.get("answer")) else None
    if isinstance(answers, str):
        answers = _of_cell(answers)
    found = _first_answer(answers)
    is_empty = not is_blank(answers) and is_blank(found.get("answer"))
    if (
        str(fields.get("is_impossible")).strip().lower() == "true"
        or _child(answers, "text") == []
        or (is_empty and needs_answer and not is_blank(fields.get("question")))
    ):
        counts["unanswerable questions skipped"] += 1
        return None
    return fields | found | _detected_answer(fields)


def _with_defaults(record: Any, defaults: dict[str, Any]) -> Any:
    if not defaults or not isinstance(record, dict):
        return record
    own = {field_name(key) for key in record}
    return type(record)(record | {name: x for name, x in defaults.items() if name not in own})


def _with_our_names(fields: dict[str, Any]) -> dict[str, Any]:
    fields = dict(fields)
    for ours, others in OTHER_NAMES.items():
        names = (name for name in others if name in fields)
        if ours not in fields and (name := next(names, None)):
            fields[ours] = fields.pop(name)
    # Haystack's exports have "text" for the answer, beside the context.
    if {"text", "answer_start"} <= fields.keys() and not {"answer", "answers"} & fields.keys():
        fields["answer"] = fields.pop("text")
    return fields


def _first_answer(answers: Any) -> dict[str, Any]:
    if is_blank(answers) or answers == []:
        return {}
    first = answers[0] if isinstance(answers, list) else answers
    if first is answers and not isinstance(first, dict):
        raise BadRow('"answers" must be JSON: a list, or an object with "text" and "answer_start"')
    if not isinstance(first, dict):
        return {"answer": first}
    # Hugging Face's layout has a list in each field.
    entry = {
        n: next(iter(x), None) if isinstance(x, list) else x for n, x in fields_of(first).items()
    }
    if entry.get("text") is None and _child(first, "text") != []:
        raise BadRow('"answers" has no "text"')
    return {"answer": entry["text"], "answer_start": entry.get("answer_start")}


def _detected_answer(fields: dict[str, Any]) -> dict[str, Any]:
    """MRQA's `answers` may be worded freely. The detected ones stand in the context."""
    match fields.get("detected_answers"):
        case [{"text": str(text), "char_spans": [[start, _], *_]}, *_]:
            return {"answer": text, "answer_start": start}
    return {}


def _of_cell(cell: str) -> Any:
    """A table's `answers`: one answer, JSON, or the Python that `datasets` and pandas write."""
    if not cell.lstrip().startswith(("{", "[")):
        return [cell] if cell.strip() else None
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
        literal = ast.literal_eval(_Arrays().visit(ast.parse(cell.strip(), mode="eval")))
        # NumPy prints a bare array without commas, and Python would join its strings into one.
        if not (isinstance(literal, list) and _has_adjacent_strings(cell)):
            return json.loads(json.dumps(literal))
    return cell


def _has_adjacent_strings(cell: str) -> bool:
    tokens = tokenize.generate_tokens(io.StringIO(cell.strip()).readline)
    kinds = [token.type for token in tokens if token.string.strip()]
    return (tokenize.STRING, tokenize.STRING) in itertools.pairwise(kinds)


class _Arrays(ast.NodeTransformer):
    """Takes `array([...], dtype=...)` for its list. Nothing is ever called."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_array = isinstance(node.func, ast.Name) and node.func.id == "array" and node.args
        return self.visit(node.args[0]) if is_array else node


def _context(record: Any) -> Any:
    """A file or an article may have a "text" of its own, which is no row's."""
    is_outer = any(isinstance(_child(record, name), list) for name in ("data", "paragraphs"))
    names = ["context", *([] if is_outer else OTHER_NAMES["context"])]
    found = (_child(record, name) for name in names)
    return next((value for value in found if value is not None), None)


def _child(parent: Any, name: str) -> Any:
    if not isinstance(parent, dict):
        return None
    if name in parent:
        return parent[name]
    return next((value for key, value in parent.items() if field_name(key) == name), None)
