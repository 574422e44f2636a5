"""What a user asks questions about: one text, with or without an answer."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from qg_jax.generation import english
from qg_jax.generation.cleanup import as_read, cleaned
from qg_jax.readers import rows
from qg_jax.readers.documents.document import Document, Edit
from qg_jax.readers.fields import BadRow, is_blank, text_field
from qg_jax.readers.records import MAX_TEXT_CHARACTERS
from qg_jax.readers.row import Span

MAX_ANSWER_CHARACTERS = 10_000
_HIGHLIGHT = re.compile(r"(?i)</?hl>")
_HIGHLIGHT_WITH_SPACE = re.compile(r"(?i)(?<!\S)</?hl> ?|(?: (?=</?hl>[^\w]))?</?hl>")


class Request(NamedTuple):
    place: str  # For messages.
    id: str | int
    document: Document  # Cleaned, for parsing.
    written: Document  # Without markup, but otherwise as the user wrote it.
    answer: Span | None  # In the document's text.
    is_open: bool  # Only the answer's start was given, so the parse decides its end.
    notes: list[str]
    carried: Mapping[str, Any] = {}  # Fields for each row of the output.
    is_row: bool = True  # Unlike a whole file.

    def as_written(self, span: Span) -> str:
        """A span of the document's text, before its clean-up."""
        start, end = self.written.from_original(self.document.in_original(span))
        return self.written.text[start:end]

    def survives_clean_up(self, original: Span) -> bool:
        """Whether a span of the user's text still has both its ends, within the paragraphs."""
        start, end = span = self.document.from_original(original)
        around = start < end and self.document.around(span)
        if not around or self.document.in_original(span) != original:
            return False
        return around[0] <= start and end <= around[1]


def text_request(text: Any, answer: Any, answer_start: Any, place: str, name: int = 1) -> Request:
    """For a text that comes from no file. Raises BadRow."""
    given = {"context": text, "answer": answer, "answer_start": answer_start}
    if len(text := text_field(given, "context")) > MAX_TEXT_CHARACTERS:
        raise BadRow(f"the text is longer than {MAX_TEXT_CHARACTERS:,} characters")
    return request_for(place, name, Document.plain(text), given)


def request_for(
    place: str, name: str | int, written: Document, fields: Mapping[str, Any]
) -> Request:
    """`fields` may have an `answer` and an `answer_start`. Raises BadRow."""
    if written.format not in ("text", "markdown"):
        document = written = as_read(written)
    else:
        written = written.edited(
            Edit(*x.span()) for x in _HIGHLIGHT_WITH_SPACE.finditer(written.text)
        )
        document = cleaned(written)
    span, is_open, notes = _answer(written, document, dict(fields))
    request = Request(place, name, document, written, None, is_open, notes)
    if span and not request.survives_clean_up(span):  # Such as a footnote's mark.
        document = written
    answer = span and document.from_original(span)
    if left_out := ", ".join(f"{kind} ({n})" for kind, n in document.left_out.items() if n):
        notes += [] if answer else [f"no questions are proposed for its {left_out}"]
    if english.is_foreign(document.text):
        notes.append("the text does not look like English, and the model is for English")
    return request._replace(document=document, answer=answer, notes=notes)


def with_terms(request: Request, terms: list[str]) -> Request:
    """As if the text had set them in bold."""
    document = request.document
    return request._replace(document=dataclasses.replace(document, terms=document.terms | {*terms}))


def _answer(
    written: Document, clean: Document, fields: dict[str, Any]
) -> tuple[Span | None, bool, list[str]]:
    """Its span in the original, whether its end is open, and what is doubtful about it."""
    offset = rows.offset_of(fields)
    if not is_blank(fields.get("answer")):
        if len(answer := text_field(fields, "answer")) > MAX_ANSWER_CHARACTERS:
            raise BadRow(f"the answer is longer than {MAX_ANSWER_CHARACTERS:,} characters")
        try:
            return _found(written, answer, offset)
        except BadRow:  # The text may break one of its words at a line's end.
            return _found(clean, answer, offset)
    if offset is not None:
        if not (word := re.compile(r"\S").search(written.text, written.in_text(offset))):
            raise BadRow(f'"answer_start" is {offset}, which is past the last word of the text')
        return written.in_original(word.span()), True, []
    marks = list(_HIGHLIGHT.finditer(written.original))
    if len(marks) == 2:
        start, end = written.from_original((marks[0].end(), marks[1].start()))
        if 0 < end - start <= MAX_ANSWER_CHARACTERS:
            return written.in_original((start, end)), False, []
    doubt = f"its {len(marks)} <hl> marks are not one pair round an answer, so they are not used"
    return None, False, [doubt] * bool(marks)


def _found(document: Document, answer: str, offset: int | None) -> tuple[Span, bool, list[str]]:
    offset = document.in_text(offset) if offset and offset > 0 else offset
    span, doubt = rows.find_answer(document.text, answer, offset)
    return document.in_original(span), False, [doubt] * bool(doubt)
