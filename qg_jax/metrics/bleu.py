"""BLEU (Papineni et al. 2002), as the COCO caption evaluation defines it."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

Words = Sequence[Hashable]
ORDERS = (1, 2, 3, 4)
LINEAR_SCALE = 0.01  # It gives `linear_bleu` about the spread of `sentence_bleu`.


def corpus_bleu(questions: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[float]:
    """BLEU-1 to BLEU-4, from 0 to 1."""
    counts = [bleu_counts(*pair) for pair in zip(questions, references, strict=True)]
    return bleu_from_counts([sum(column) for column in zip(*counts, strict=True)])


def bleu_counts(question: Words, references: Sequence[Words]) -> list[int]:
    """What corpus BLEU adds up: the length, the closest reference's, matches, and n-grams."""
    closest = min((abs(len(option) - len(question)), len(option)) for option in references)[1]
    matched = [_matches(question, references, n) for n in ORDERS]
    return [len(question), closest, *matched, *(max(len(question) - n + 1, 0) for n in ORDERS)]


def bleu_from_counts(counts: Sequence[int]) -> list[float]:
    length, wanted, *rest = counts
    precisions = [rest[i] / max(rest[len(ORDERS) + i], 1) for i in range(len(ORDERS))]
    return [_brevity(length, wanted) * math.prod(precisions[:n]) ** (1 / n) for n in ORDERS]


def sentence_bleu(question: Words, reference: Words) -> float:
    """BLEU-4 of one question, from 0 to 1, with one added to the counts of orders 2 to 4."""
    if not question:
        return 0.0
    precisions = [
        (_matches(question, [reference], n) + (n > 1)) / (max(len(question) - n + 1, 0) + (n > 1))
        for n in ORDERS
    ]
    return _brevity(len(question), len(reference)) * math.prod(precisions) ** (1 / len(ORDERS))


def linear_bleu(question: Words, reference: Words, word_cost: float) -> float:
    """About what one question adds to a corpus's BLEU-4 (Tromble et al. 2008), up to a constant.

    In a corpus, a match is worth the inverse of how many its order has, and each order has about
    half as many as the one before. A word dilutes the precisions, but eases the brevity penalty.
    """
    gain = sum(2 ** (n - 1) * _matches(question, [reference], n) for n in ORDERS)
    return LINEAR_SCALE * (gain - word_cost * len(question))


def _ngrams(words: Words, n: int) -> Counter[tuple[Hashable, ...]]:
    return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


def _matches(question: Words, references: Sequence[Words], n: int) -> int:
    allowed: Counter[tuple[Hashable, ...]] = Counter()
    for reference in references:
        allowed |= _ngrams(reference, n)
    return (_ngrams(question, n) & allowed).total()


def _brevity(length: int, wanted: int) -> float:
    return math.exp(min(0, 1 - wanted / length)) if length else 0.0
