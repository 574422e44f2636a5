"""Decides what to ask about in a request: which pieces to parse, and which answers to take."""

import bisect
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from qg_jax.generation.answers import key_terms, phrases
from qg_jax.generation.answers.clauses import own_clause
from qg_jax.generation.answers.glosses import Definition
from qg_jax.generation.answers.key_terms import KeyTerms
from qg_jax.generation.answers.ranking import ranked
from qg_jax.generation.answers.referents import Reading, Worded, standing_alone
from qg_jax.generation.requests import Request
from qg_jax.readers.documents.document import Document
from qg_jax.readers.row import Passage, Row, Span
from qg_jax.text.example import Example, Token, make_example

_CHARACTERS_PER_QUESTION = 1000  # A shorter text is parsed whole.
_ANSWERS_PER_SENTENCE = 2
_NEIGHBOURS = 15  # Pieces on each side of a given answer, in which wrong options are looked for.
# A sentence that speaks to its reader, or of its own book, seldom states a fact.
_CHATTY = re.compile("i|we|you|your|our|my|let|chapter|section|figure|example|suppose|following")


class Topic(NamedTuple):
    example: Example
    text: str  # What the example's offsets refer to.
    position: int  # Of the words that the model reads, in the document's text.
    sentence: Span  # Of the document's text, as is the answer.
    answer: Span | None
    is_windowed: bool
    worth: float = 0  # As log-odds.
    is_key: bool = False


class Scope(NamedTuple):
    reads_answer: bool
    max_words: int
    effort: int | None  # About how many questions to choose from; None for some on every sentence.
    needs_others: bool = False  # Whether the text round a given answer is wanted too, for choices.
    context: int = 0  # The model's data.context.


class Found(NamedTuple):
    topics: list[Topic]
    is_all: bool  # Whether more effort would find no others.
    passed_over: int = 0  # Sentences that lean on the text before them.


class _Sentence(NamedTuple):
    piece: Span
    own: Worded
    reading: Reading
    before: Sequence[Token]  # The rest of its piece.
    after: Sequence[Token]


class _Proposal(NamedTuple):
    worth: float
    is_key: bool
    term: str
    sentence: int
    span: Span  # Of the sentence's own tokens.
    restated: Definition | None


def pieces_to_parse(request: Request, scope: Scope) -> list[Span]:
    """Of a text that is long for its questions, the most promising piece of each stretch."""
    document, prose = request.document, request.document.prose
    if request.answer:
        own = document.around(request.answer)
        assert own is not None
        at, reach = bisect.bisect_left(prose, own), _NEIGHBOURS * scope.needs_others
        near = prose[max(at - reach, 0) : at + reach]
        return [own, *(piece for piece in near if piece[1] <= own[0] or piece[0] >= own[1])]
    ends = list(itertools.accumulate(end - start for start, end in prose))
    if not prose or scope.effort is None or ends[-1] <= scope.effort * _CHARACTERS_PER_QUESTION:
        return prose
    count, terms = 2 * scope.effort, document.terms

    def promise(piece: Span) -> tuple[int, int]:
        text = document.text[slice(*piece)]
        return len(key_terms.CUE.findall(text)) + any(x in text for x in terms), min(len(text), 200)

    stretches = itertools.groupby(
        zip(prose, ends, strict=True), lambda x: (x[1] - 1) * count // ends[-1]
    )
    return [max((piece for piece, _ in group), key=promise) for _, group in stretches]


def find_topics(request: Request, parses: Mapping[Span, list[Token]], scope: Scope) -> Found:
    document = request.document
    if request.answer:
        return Found([_given(request, *next(iter(parses.items())), scope)], True)
    found = list(_sentences(document, parses))
    statements = [x for x in found if phrases.is_statement(x.own.tokens)]
    alone = [x for x in statements if not x.reading.leans]
    fewest = max((scope.effort or 0) // 4, 1)
    used = next((x for x in (alone, statements) if len(x) >= fewest), found)
    is_all = len(parses) == len(document.prose) and len(used) == len(found)
    passed_over = max(len(statements) - len(used), 0)
    # Only the first of equal sentences, since the others would get the same questions.
    firsts = {tuple(token.word for token in x.own.tokens): x for x in reversed(used)}
    sentences = sorted(firsts.values(), key=lambda x: (x.piece, x.own.tokens[0].start))
    if not scope.reads_answer:
        return Found([t for x in sentences for t in _windows(x, scope)], is_all, passed_over)
    most = max(_ANSWERS_PER_SENTENCE, math.ceil((scope.effort or 0) / max(len(sentences), 1)))
    terms = KeyTerms(document)
    each = [_proposals(document, terms, n, sentence) for n, sentence in enumerate(sentences)]
    proposals = [proposal for of_one in each for proposal in of_one[:most]]
    proposals = _shortlist(proposals, scope.effort) if scope.effort else proposals
    topics = [_proposed(sentences[x.sentence], x, scope) for x in proposals]
    return Found(topics, is_all and len(proposals) == sum(map(len, each)), passed_over)


def _sentences(document: Document, parses: Mapping[Span, list[Token]]) -> Iterator[_Sentence]:
    before, last_end = None, 0
    for piece, tokens in parses.items():
        text = document.text[slice(*piece)]
        if document.text[last_end : piece[0]].strip():
            before = None
        for first, end in phrases.sentences(tokens):
            own = Worded(tokens[first:end], text)
            reading = standing_alone(own, before)
            yield _Sentence(piece, own, reading, tokens[:first], tokens[end:])
            before, last_end = reading.worded, piece[1]


def _proposals(document: Document, terms: KeyTerms, n: int, sentence: _Sentence) -> list[_Proposal]:
    (tokens, text), start = sentence.own, sentence.piece[0]
    own_cost = 2.0 * sentence.reading.leans + _cost(tokens)

    def is_allowed(span: Span) -> bool:
        return _is_free_of_markup(document, (start + span[0], start + span[1]))

    proposals = []
    for worth, weight, span, restated in ranked(sentence.own, terms, is_allowed):
        cost = _cost(restated.worded.tokens) if restated else own_cost
        is_key = weight - max(cost - 1, 0) >= key_terms.KEY
        term = key_terms.normal_form(text[tokens[span[0]].start : tokens[span[1] - 1].end])
        proposals.append(_Proposal(worth - cost, is_key, term, n, span, restated))
    return proposals


def _cost(sentence: Sequence[Token]) -> float:
    """What counts against every answer in it."""
    cost = 1.0 * any(_CHATTY.fullmatch(token.word) for token in sentence)
    return cost + 0.05 * max(len(sentence) - 30, 0) + 2.0 * (not phrases.is_statement(sentence))


def _shortlist(proposals: list[_Proposal], effort: int) -> list[_Proposal]:
    """The best of the whole text, with each term twice at most, and the best of each stretch."""
    if len(proposals) <= 2 * effort:
        return proposals
    uses: Counter[str] = Counter()
    best, fresh = sorted(proposals, reverse=True), []
    for proposal in best:
        uses[proposal.term] += 1
        fresh += [proposal] * (uses[proposal.term] <= 2)
    sentences = proposals[-1].sentence + 1
    local = {x.sentence * effort // sentences: x for x in reversed(best)}
    kept = {(x.sentence, x.span): x for x in (*fresh[:effort], *local.values())}
    return [x for _, x in sorted(kept.items())]


def _is_free_of_markup(document: Document, span: Span) -> bool:
    written, clean = (
        document.original[slice(*document.in_original(span))],
        document.text[slice(*span)],
    )
    return written == clean or _letters(written) == _letters(clean)


def _letters(text: str) -> str:
    """Without what the clean-up changes within a word."""
    return re.sub(r"[\s\xad‐-]", "", unicodedata.normalize("NFKC", text).casefold())


def _given(request: Request, piece: Span, tokens: list[Token], scope: Scope) -> Topic:
    assert request.answer is not None
    start, end = (edge - piece[0] for edge in request.answer)
    if request.is_open:
        first, stop = phrases.phrase_at(tokens, sum(token.end <= start for token in tokens))
        start, end = tokens[first].start, tokens[stop - 1].end
    text = request.document.text[slice(*piece)]
    example, is_windowed = _example(Worded(tokens, text), (start, end), scope)
    opening = (t for t in tokens if t is tokens[0] or (t.opens_sentence and t.start <= start))
    position = piece[0] + max(token.start for token in opening)
    sentence, answer = (
        (position, position + len(example.context)),
        (piece[0] + start, piece[0] + end),
    )
    return Topic(example, text, position, sentence, answer, is_windowed)


def _proposed(sentence: _Sentence, proposal: _Proposal, scope: Scope) -> Topic:
    if proposal.restated:
        (first, end), read = proposal.restated.term.span, proposal.restated.worded
    else:
        (first, end), read = sentence.reading.place_of(proposal.span), sentence.reading.worded
    place = read.tokens[first].start, read.tokens[end - 1].end
    if scope.context and not proposal.restated:
        source = _in_context(sentence, scope)
    else:
        source = own_clause(read, (first, end))
    example, is_windowed = _example(source, place, scope)
    whole, answer = (
        _place(sentence, sentence.own.tokens),
        sentence.own.tokens[slice(*proposal.span)],
    )
    return Topic(
        *(example, source.text, whole[0], whole, _place(sentence, answer), is_windowed),
        *(proposal.worth, proposal.is_key),
    )


def _windows(sentence: _Sentence, scope: Scope) -> Iterator[Topic]:
    """For a model that reads no answer."""
    read, whole = sentence.reading.worded, _place(sentence, sentence.own.tokens)
    has_words = any(token.word.isalnum() for token in read.tokens)
    for first in range(0, len(read.tokens) * has_words, scope.max_words):
        window = read.tokens[first : first + scope.max_words]
        example, is_windowed = _example(
            _in_context(sentence, scope), (window[0].start, window[-1].end), scope
        )
        yield Topic(example, read.text, whole[0] + first, whole, None, is_windowed)


def _in_context(sentence: _Sentence, scope: Scope) -> Worded:
    """As the model reads it. A referent in place of a pronoun moves the words after it."""
    read = sentence.reading.worded
    if not scope.context:
        return read
    shift = len(read.text) - len(sentence.own.text)
    after = (x._replace(start=x.start + shift, end=x.end + shift) for x in sentence.after)
    return Worded([*sentence.before, *read.tokens, *after], read.text)


def _place(sentence: _Sentence, words: Sequence[Token]) -> Span:
    return sentence.piece[0] + words[0].start, sentence.piece[0] + words[-1].end


def _example(worded: Worded, answer: Span, scope: Scope) -> tuple[Example, bool]:
    """Also whether the model reads only a window of it."""
    counts: Counter[str] = Counter()
    row = Row(0, Passage(worded.text), answer, "")
    example = make_example(row, list(worded.tokens), [], scope.max_words, counts, scope.context)
    return example, any("window" in what for what in counts)
