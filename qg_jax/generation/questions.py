"""Generated questions, and the choice among them."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qg_jax.generation.requests import Request
from qg_jax.readers.row import Span

# What a further question should not share with the chosen ones. Each in turn asks less.
_PREFERENCES = (("stretch", "answer"), ("stretch",), ("sentence",), ("answer",), ("topic",), ())


@dataclass(frozen=True)
class Question:
    question: str
    score: float  # The geometric mean of its tokens' probabilities; 0 if it gives the answer away.
    answer: str | None  # A slice of the user's own text.
    answer_start: int | None
    sentence: str
    choices: tuple[str, ...] = ()  # The answer is one of them.
    correct_choice: int | None = None

    def __str__(self) -> str:
        return self.question


class Candidate(NamedTuple):
    question: Question
    likelihood: float  # It orders the questions whose score is 0, too.
    position: int  # Of its sentence, in the text.
    sentence: Span  # Of the cleaned text, as is the answer.
    answer: Span | None

    @property
    def topic(self) -> tuple[int, ...]:
        """Equal for the questions on one answer."""
        return self.answer or (self.position,)


class Outcome(NamedTuple):
    request: Request
    chosen: list[Candidate]
    notes: list[str]

    def stored(self) -> list[Any]:
        """As JSON's values, without the request."""
        return [[[dataclasses.astuple(x.question), *x[1:]] for x in self.chosen], self.notes]

    @classmethod
    def restored(cls, request: Request, stored: list[Any]) -> "Outcome":
        def tupled(values: list[Any]) -> list[Any]:
            return [tuple(x) if isinstance(x, list) else x for x in values]

        chosen = [Candidate(Question(*tupled(x[0])), *tupled(x[1:])) for x in stored[0]]
        return cls(request, chosen, stored[1])


def gives_away(question: str, answer: str) -> bool:
    """An article does not hide it: "the kiln" gives away "a kiln"."""
    words = _words(answer)
    words = words[1:] if len(words) > 1 and words[0] in ("a", "an", "the") else words
    return bool(words) and f" {' '.join(words)} " in f" {' '.join(_words(question))} "


def distinct(candidates: Iterable[Candidate], n_best: int) -> list[Candidate]:
    """Best first, each wording once, and at most `n_best` on one answer."""
    kept: dict[tuple[str, ...], Candidate] = {}
    counts: dict[tuple[int, ...], int] = {}
    for one in sorted(candidates, key=_rank):
        wording = tuple(_words(one.question.question))
        if wording not in kept and counts.get(one.topic, 0) < n_best:
            kept[wording], counts[one.topic] = one, counts.get(one.topic, 0) + 1
    return list(kept.values())


def one_answer_a_sentence(ranked: Sequence[Candidate]) -> list[Candidate]:
    """The questions on each sentence's best answer, in the order of the text."""
    best = {one.position: one.topic for one in reversed(ranked)}
    return sorted((x for x in ranked if x.topic == best[x.position]), key=lambda x: x.position)


def spread(ranked: Sequence[Candidate], count: int) -> list[Candidate]:
    """`count` questions, best first: the best of each stretch of the text, and then the others.

    A sentence or an answer comes up again only when the others are used up.
    """
    positions = {position: n for n, position in enumerate(sorted({x.position for x in ranked}))}
    chosen: dict[int, Candidate] = {}
    used: set[tuple[str, object]] = set()

    def marks(one: Candidate) -> dict[str, object]:
        return {
            "stretch": positions[one.position] * count // len(positions),
            "sentence": one.position,
            "answer": tuple(_words(one.question.answer)) if one.question.answer else one.topic,
            "topic": one.topic,
        }

    sound = [(i, one) for i, one in enumerate(ranked) if one.question.score > 0]
    for options, new in [*((sound, new) for new in _PREFERENCES), (list(enumerate(ranked)), ())]:
        for i, one in options:
            marked = marks(one)
            if (
                len(chosen) < count
                and i not in chosen
                and used.isdisjoint((x, marked[x]) for x in new)
            ):
                chosen[i] = one
                used.update(marked.items())
    return [chosen[i] for i in sorted(chosen)]


def _rank(one: Candidate) -> tuple[float, float]:
    return -one.question.score, -one.likelihood


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
