"""An example: a row's sentence, parsed into tokens, with its answer and its question."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from qg_jax.readers.row import Row, Span


class Token(NamedTuple):
    word: str  # Lower-cased, in Treebank spelling.
    start: int  # Characters of the passage.
    end: int
    capital: bool
    pos: str
    ner: str
    head: int  # Offset to the syntactic head; 0 for a token that has none.
    opens_sentence: bool
    dep: str = ""  # Its relation to its head. Only a user's prose has these two.
    lemma: str = ""  # Of a verb.


@dataclass(frozen=True)
class Example:
    id: str | int
    context: str  # The sentences that hold the answer, as written and never windowed.
    source: tuple[Token, ...]
    answer: Span  # Tokens of the source.
    question: tuple[str, ...]
    surroundings: str = ""  # The context with its neighbours, if the source holds any.


def make_example(
    row: Row,
    tokens: list[Token],
    question: list[str],
    max_words: int,
    counts: Counter[str],
    neighbours: int = 0,
) -> Example:
    """Cuts the answer's sentences out of a parsed passage, and counts what it had to adjust.

    The source also gets that many `neighbours` on each side, nearest first, while they fit whole.
    """
    inside = [i for i, t in enumerate(tokens) if t.start < row.answer[1] and t.end > row.answer[0]]
    first, last = inside[0], inside[-1] + 1
    if tokens[first].start < row.answer[0] or tokens[last - 1].end > row.answer[1]:
        counts["answers widened to whole words"] += 1

    start, end = 0, len(tokens)
    if row.passage.capitals is None:  # A tokenised passage is a source already.
        start = max(i for i in range(first + 1) if i == 0 or tokens[i].opens_sentence)
        end = next((i for i in range(last, end) if tokens[i].opens_sentence), end)
    context = row.passage.text[tokens[start].start : tokens[end - 1].end]

    surroundings = ""
    if neighbours and row.passage.capitals is not None:
        counts["tokenised sentences, which have no neighbours for data.context"] += 1
    elif neighbours:
        start, end = _widened((start, end), tokens, neighbours, max_words)
        surroundings = row.passage.text[tokens[start].start : tokens[end - 1].end]

    if end - start > max_words:
        counts["sources windowed round their answer"] += 1
        if last - first > max_words:
            counts["answers cut to the window"] += 1
            last = first + max_words
        centred = first - (max_words - (last - first)) // 2
        start = max(start, min(centred, end - max_words))
        end = start + max_words
    source = tuple(
        token if start <= i + token.head < end else token._replace(head=0)
        for i, token in enumerate(tokens[start:end], start)
    )
    return Example(
        row.id, context, source, (first - start, last - start), tuple(question), surroundings
    )


def _widened(own: Span, tokens: list[Token], neighbours: int, max_words: int) -> Span:
    edges = [i for i, token in enumerate(tokens) if token.opens_sentence or not i] + [len(tokens)]
    start, end = own
    for _ in range(neighbours):
        earlier = max((i for i in edges if i < start), default=start)
        start = earlier if end - earlier <= max_words else start
        later = min((i for i in edges if i > end), default=end)
        end = later if later - start <= max_words else end
    return start, end
