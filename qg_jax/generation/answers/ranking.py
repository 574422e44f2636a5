"""Ranks the possible answers in one sentence."""

from collections.abc import Callable
from typing import NamedTuple

from qg_jax.generation import faults
from qg_jax.generation.answers import worth
from qg_jax.generation.answers.candidates import Phrase, candidates
from qg_jax.generation.answers.faults import of_answer
from qg_jax.generation.answers.glosses import Definition, definition
from qg_jax.generation.answers.key_terms import KeyTerms
from qg_jax.generation.answers.referents import Worded
from qg_jax.readers.row import Span


class Ranked(NamedTuple):
    worth: float  # As log-odds, with the next included.
    weight: float  # As a key term.
    span: Span  # Of the sentence's tokens.
    restated: Definition | None  # What the model is given, if not the sentence.


def ranked(
    sentence: Worded, terms: KeyTerms, is_allowed: Callable[[Span], bool] = lambda _: True
) -> list[Ranked]:
    """Best first, and none that overlaps a better one. `is_allowed` gets a span of characters."""
    (tokens, text), found = sentence, []
    for phrase in candidates(tokens, text):
        first, end = phrase.span
        # Markup often stands between an article and its term.
        starts = range(first, min(first + 1 + (tokens[first].pos == "DT"), end))
        start = next(
            (i for i in starts if is_allowed((tokens[i].start, tokens[end - 1].end))), None
        )
        if start is not None:
            restated = definition(sentence, phrase)
            found.append(
                Ranked(*_judged(*(restated or (sentence, phrase)), terms), (start, end), restated)
            )
    kept: list[Ranked] = []
    for one in sorted(found, key=lambda x: x[:3], reverse=True):
        if not any(one.span[0] < x.span[1] and x.span[0] < one.span[1] for x in kept):
            kept.append(one)
    return kept


def _judged(sentence: Worded, phrase: Phrase, terms: KeyTerms) -> tuple[float, float]:
    tokens, text = sentence
    weight = terms.weight(tokens, phrase, text)
    cost = faults.cost(of_answer(tokens, phrase.span))
    return worth.log_odds(tokens, phrase) - cost + weight, weight
