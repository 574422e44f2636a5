"""Turns an uploaded file into text for the page, and the page's questions into a file."""

import io
from pathlib import Path

from qg_jax.errors import UserError
from qg_jax.generation import formats
from qg_jax.generation.inputs import Selection, requests_of
from qg_jax.generation.questions import Candidate, Outcome, Question
from qg_jax.generation.requests import Request, text_request
from qg_jax.readers.fields import BadRow, Problems
from qg_jax.readers.records import Reading, records_of
from qg_jax.server import schema


def read(content: bytes, name: str, max_characters: int) -> schema.Text:
    """Its clean prose. A file of rows gives each distinct passage as a paragraph."""
    problems = Problems(path := Path(name))
    records = records_of(io.BytesIO(content), path, problems, "context", Reading())
    passages: dict[str, None] = {}
    terms, warnings, length = set[str](), list[str](), 0
    for request in requests_of(records, problems, Selection()):
        document = request.document
        paragraphs = [
            document.text[slice(*x)] for x in document.paragraphs if x not in document.asides
        ]
        if (passage := "\n\n".join(paragraphs)) not in passages:
            passages[passage], length = None, length + len(passage)
        if length > max_characters:
            raise UserError(f"{name} has more than {max_characters:,} characters. Split it.")
        terms |= document.terms
        rows = "it holds rows, of which only the passages are used here"
        warnings += [rows] if request.is_row else request.notes
    problems.raise_any()
    if not (text := "\n\n".join(passages)).strip():
        raise UserError(f"{name} holds no prose.")
    return schema.Text(text=text, terms=sorted(terms), warnings=[*dict.fromkeys(warnings)])


def exported(wanted: schema.Export) -> bytes:
    """In the order given."""
    request = text_request(wanted.text, None, None, "text")._replace(is_row=False)
    spans = [_answer(request, asked) for asked in wanted.questions]
    if not all(span is None or request.survives_clean_up(span) for span in spans):
        request = request._replace(document=request.written)
    chosen = [_candidate(request, asked) for asked in wanted.questions]
    if wanted.format in formats.NEED_ANSWERS and None in spans:
        raise BadRow(f"the format {wanted.format} needs an answer for every question")
    most = max((len(asked.choices) for asked in wanted.questions), default=0)
    is_verified = any(asked.agreement is not None for asked in wanted.questions)
    layout, file = formats.Layout(wanted.format, wanted.name, most, is_verified, True), io.BytesIO()
    formats.write([Outcome(request, chosen, [])], layout, file)
    return file.getvalue()


def _answer(request: Request, asked: schema.Question) -> tuple[int, int] | None:
    if asked.answer is None:
        return None
    start, text = asked.answer_start or 0, request.document.original
    if start < 0 or not asked.answer.strip() or not text.startswith(asked.answer, start):
        raise BadRow(f"the answer {asked.answer[:60]!r} is not at its answer_start in the text")
    return start, start + len(asked.answer)


def _candidate(request: Request, asked: schema.Question) -> Candidate:
    document, written, span = request.document, request.written, _answer(request, asked)
    first, last = written.from_original(span) if span else (0, len(written.text))
    lowest = max(last - len(asked.sentence), 0) if span else 0
    start = written.text.find(asked.sentence, lowest)
    if start < 0 or not asked.sentence or (span and not start <= first < last):
        raise BadRow(f"the sentence {asked.sentence[:60]!r} is not round its answer in the text")
    if asked.choices and asked.correct_choice not in range(len(asked.choices)):
        raise BadRow(
            f"correct_choice must be the index of one of the choices of {asked.question!r}"
        )
    sentence = document.from_original(written.in_original((start, start + len(asked.sentence))))
    question = Question(**asked.model_dump(exclude={"choices"}), choices=tuple(asked.choices))
    return Candidate(question, 0, sentence[0], sentence, span and document.from_original(span))
