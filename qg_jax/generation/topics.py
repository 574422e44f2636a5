"""Decides what to ask about in a request: which pieces to parse, and which answers to take."""

import bisect
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qg_jax.generation import proposals
from qg_jax.generation.requests import Request
from qg_jax.readers.row import Passage, Row, Span
from qg_jax.text.example import Example, Token, make_example

_CHARACTERS_PER_QUESTION = 500
_ANSWERS_PER_SENTENCE = 2
_NEIGHBOURS = 15  # Pieces on each side of a given answer, in which wrong options are looked for.


class Topic(NamedTuple):
    example: Example
    piece: Span  # Of the document's text. The example's offsets count from its start.
    sentence: Span  # Of the document's text, as is the answer.
    answer: Span | None
    is_windowed: bool


class Scope(NamedTuple):
    reads_answer: bool
    max_words: int
    effort: int | None  # About how many questions to choose from; None for some on every sentence.
    needs_others: bool = False  # Whether the text round a given answer is wanted too, for choices.


def pieces_to_parse(request: Request, scope: Scope) -> list[Span]:
    """Of a text that is long for its questions, pieces at even distances through all of it."""
    prose = request.document.prose
    if request.answer:
        own = request.document.around(request.answer)
        assert own is not None
        at, reach = bisect.bisect_left(prose, own), _NEIGHBOURS * scope.needs_others
        near = prose[max(at - reach, 0) : at + reach]
        return [own, *(piece for piece in near if piece[1] <= own[0] or piece[0] >= own[1])]
    ends = list(itertools.accumulate(end - start for start, end in prose))
    if not prose or scope.effort is None or ends[-1] <= scope.effort * _CHARACTERS_PER_QUESTION:
        return prose
    points = ((n + 0.5) * ends[-1] / scope.effort for n in range(scope.effort))
    return list(dict.fromkeys(prose[bisect.bisect_left(ends, point)] for point in points))


def find_topics(
    request: Request, parses: Mapping[Span, list[Token]], scope: Scope
) -> tuple[list[Topic], bool]:
    """Also whether more effort would find no others."""
    if request.answer:
        piece, tokens = next(iter(parses.items()))
        start, end = (edge - piece[0] for edge in request.answer)
        if request.is_open:
            first, stop = proposals.phrase_at(tokens, sum(token.end <= start for token in tokens))
            start, end = tokens[first].start, tokens[stop - 1].end
        return [_topic(request, piece, tokens, (start, end), scope)], True

    found = [
        (piece, tokens[first:end])
        for piece, tokens in parses.items()
        for first, end in proposals.sentences(tokens)
    ]
    statements = [
        (piece, sentence) for piece, sentence in found if proposals.is_statement(sentence)
    ]
    is_short = scope.effort is not None and len(statements) < scope.effort // 4
    used = found if is_short or not statements else statements
    # Only the first of equal sentences, since the others would get the same questions.
    firsts = {
        tuple(token.word for token in sentence): (piece, sentence)
        for piece, sentence in reversed(used)
    }
    most = max(_ANSWERS_PER_SENTENCE, math.ceil((scope.effort or 0) / max(len(firsts), 1)))
    topics, is_all = [], len(parses) == len(request.document.prose) and len(used) == len(found)
    for piece, sentence in sorted(firsts.values(), key=lambda x: (x[0], x[1][0].start)):
        if scope.reads_answer:
            proposed = proposals.phrases(sentence, request.document.text[slice(*piece)])
            spans = [(sentence[a].start, sentence[b - 1].end) for a, b in proposed]
            spans = [span for span in spans if _is_free_of_markup(request, piece, span)]
            is_all &= len(spans) <= most
            topics += [_topic(request, piece, sentence, span, scope) for span in spans[:most]]
        elif any(token.word.isalnum() for token in sentence):
            for first in range(0, len(sentence), scope.max_words):
                window = sentence[first : first + scope.max_words]
                topic = _topic(request, piece, sentence, (window[0].start, window[-1].end), scope)
                topics.append(topic._replace(answer=None))
    return topics, is_all


def _is_free_of_markup(request: Request, piece: Span, span: Span) -> bool:
    document, (start, end) = request.document, (piece[0] + edge for edge in span)
    written = document.original[slice(*document.in_original((start, end)))]
    return _letters(written) == _letters(document.text[start:end])


def _letters(text: str) -> str:
    """Without what the clean-up changes within a word."""
    return re.sub(r"[\s\xad‐-]", "", unicodedata.normalize("NFKC", text).casefold())


def _topic(
    request: Request, piece: Span, tokens: Sequence[Token], answer: Span, scope: Scope
) -> Topic:
    counts: Counter[str] = Counter()
    row = Row(request.id, Passage(request.document.text[slice(*piece)]), answer, "")
    example = make_example(row, list(tokens), [], scope.max_words, counts)
    first = max(
        t.start for t in tokens if t is tokens[0] or (t.opens_sentence and t.start <= answer[0])
    )
    start = piece[0] + first
    return Topic(
        example,
        piece,
        sentence=(start, start + len(example.context)),
        answer=(piece[0] + answer[0], piece[0] + answer[1]),
        is_windowed=any("window" in what for what in counts),
    )
