"""BLEU and ROUGE-L, as the COCO caption evaluation defines them, under both protocols."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

Words = Sequence[Hashable]
Scores = dict[str, dict[str, float]]
PROTOCOLS = ("per_example", "grouped")
ORDERS = (1, 2, 3, 4)
_ROUGE_BETA = 1.2


class Scored(NamedTuple):
    context: str
    question: Words
    reference: Words


class Corpus(NamedTuple):
    questions: Sequence[Words]
    references: Sequence[Sequence[Words]]


def score(rows: Sequence[Scored]) -> Scores:
    """Scores from 0 to 100, under each protocol."""
    return {protocol: _summary(*corpus_of(rows, protocol)) for protocol in PROTOCOLS}


def corpus_of(rows: Sequence[Scored], protocol: str) -> Corpus:
    """Each row against its own reference; or each context's last against all of its references."""
    if protocol == "per_example":
        return Corpus([row.question for row in rows], [[row.reference] for row in rows])
    last = {row.context: row.question for row in rows}
    references: dict[str, list[Words]] = {context: [] for context in last}
    for row in rows:
        references[row.context].append(row.reference)
    return Corpus(list(last.values()), list(references.values()))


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


def rouge_l(question: Words, references: Sequence[Words]) -> float:
    """Precision and recall are each the best over the references."""
    common = [_longest_common_subsequence(question, option) for option in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(question)
    recall = max(n / len(option) for n, option in zip(common, references, strict=True) if n)
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def _summary(questions: Sequence[Words], references: Sequence[Sequence[Words]]) -> dict[str, float]:
    bleu = corpus_bleu(questions, references)
    rouge = sum(map(rouge_l, questions, references)) / len(questions)
    return {f"bleu{n}": 100 * bleu[n - 1] for n in ORDERS} | {"rouge_l": 100 * rouge}


def _ngrams(words: Words, n: int) -> Counter[tuple[Hashable, ...]]:
    return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


def _matches(question: Words, references: Sequence[Words], n: int) -> int:
    allowed: Counter[tuple[Hashable, ...]] = Counter()
    for reference in references:
        allowed |= _ngrams(reference, n)
    return (_ngrams(question, n) & allowed).total()


def _brevity(length: int, wanted: int) -> float:
    return math.exp(min(0, 1 - wanted / length)) if length else 0.0


def _longest_common_subsequence(a: Words, b: Words) -> int:
    above = [0] * (len(b) + 1)
    for word in a:
        row = [0]
        for j, other in enumerate(b):
            row.append(above[j] + 1 if word == other else max(above[j + 1], row[j]))
        above = row
    return above[-1]
