"""Checks each question by having a reader answer it from its passage."""

import dataclasses
from collections.abc import Callable, Mapping

from qg_jax.generation import questions
from qg_jax.generation.options import Options
from qg_jax.generation.questions import Candidate
from qg_jax.generation.requests import Request
from qg_jax.models.contextual.reader import Case, Reader

_SPARE = 1  # Questions on each answer that are read, beyond those that are wanted.
_AGREEMENT = 8.0  # In the log-odds of an answer's worth.
_AT_ONCE = 64


def verified(
    reader: Reader,
    requests: Mapping[int, Request],
    candidates: Mapping[int, list[Candidate]],
    wanted: Options,
    progress: Callable[[str, int, int], None],
) -> dict[int, list[Candidate]]:
    """The likeliest questions on each answer, with their agreement."""
    owned = [
        (i, one)
        for i, request in requests.items()
        for one in questions.distinct(candidates[i], wanted.each(request) + _SPARE)
    ]
    found: dict[int, list[Candidate]] = {i: [] for i in requests}
    for start in range(0, len(owned), _AT_ONCE):
        progress("checking", start, len(owned))
        part = owned[start : start + _AT_ONCE]
        agreements = reader.agreements([_case(requests[i], one) for i, one in part])
        for (i, one), agreement in zip(part, agreements, strict=True):
            asked = dataclasses.replace(one.question, agreement=round(agreement, 4))
            merit, is_key = one.merit + _AGREEMENT * agreement, one.is_key and agreement > 0
            found[i].append(one._replace(question=asked, merit=merit, is_key=is_key))
    return found


def _case(request: Request, one: Candidate) -> Case:
    """The passage is the answer's piece: its paragraph, or a few sentences of a long one."""
    start, end = request.document.around(one.sentence) or one.sentence
    first, last = (edge - start for edge in one.answer or one.sentence)
    return Case(one.question.question, request.document.text[start:end], (first, last))
