"""Generated questions, and the choice among them."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qg_jax.generation import faults
from qg_jax.generation.answers.key_terms import normal_form
from qg_jax.generation.requests import Request
from qg_jax.generation.topics import Topic
from qg_jax.readers.row import Span

# What a further question should not share with the chosen ones. Each in turn asks less.
_PREFERENCES = (("sentence", "answer"), ("sentence",), ("answer",), ("topic",), ())
_CONFIDENCE, _MARGIN = 15.0, 1.5  # In the log-odds of an answer's worth.


@dataclass(frozen=True)
class Question:
    question: str
    score: float  # The geometric mean of its tokens' probabilities; 0 if it gives the answer away.
    answer: str | None  # A slice of the user's own text.
    answer_start: int | None
    sentence: str
    choices: tuple[str, ...] = ()  # The answer is one of them.
    correct_choice: int | None = None
    agreement: float | None = None  # The F1 of a reader's answer to it against `answer`.

    def __str__(self) -> str:
        return self.question


class Candidate(NamedTuple):
    question: Question
    likelihood: float  # It orders the questions whose score is 0, too.
    position: int  # Of its sentence, in the text.
    sentence: Span  # Of the cleaned text, as is the answer.
    answer: Span | None
    merit: float = 0
    is_key: bool = False  # Whether its answer is a key term.

    @property
    def strength(self) -> float:
        """What `min_score` is compared with. A question that gives its answer away has none."""
        asked = self.question
        return asked.score if asked.agreement is None else asked.agreement * bool(asked.score)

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


def merit(question: str, likelihood: float, topic: Topic) -> float:
    """How good a choice a question is, from its answer's worth and its own wording."""
    cost = faults.cost(faults.of_wording(question))
    if topic.answer:
        example = topic.example
        cost += faults.cost(faults.of_question(question, example.source, example.answer))
    return topic.worth + _CONFIDENCE * likelihood - cost


def distinct(candidates: Iterable[Candidate], n_best: int) -> list[Candidate]:
    """Best first, each wording once, and at most `n_best` on one answer."""
    kept: dict[tuple[str, ...], Candidate] = {}
    counts: dict[tuple[int, ...], int] = {}
    for one in sorted(candidates, key=lambda x: (not x.question.score, -x.merit)):
        wording = tuple(_words(one.question.question))
        if wording not in kept and counts.get(one.topic, 0) < n_best:
            kept[wording], counts[one.topic] = one, counts.get(one.topic, 0) + 1
    return list(kept.values())


def one_answer_a_sentence(ranked: Sequence[Candidate]) -> list[Candidate]:
    """The questions on each sentence's best answer, in the order of the text."""
    best = {one.position: one.topic for one in reversed(ranked)}
    chosen = (one for one in ranked if one.topic == best[one.position])
    return sorted(chosen, key=lambda one: (one.position, _rank(one)))


def spread(ranked: Sequence[Candidate], count: int, length: int) -> list[Candidate]:
    """`count` questions on a text of that length, strongest first.

    They are on its key terms, then the best of each stretch that has none, and then the others.
    One whose merit is well under that of the best `count` gets no such turn. A sentence or an
    answer comes up again only when the others are used up.
    """
    chosen: dict[int, Candidate] = {}
    used: Counter[tuple[str, object]] = Counter()

    def take(options: Iterable[tuple[int, Candidate]], most: Mapping[str, int]) -> None:
        for i, one in options:
            marks = {
                "stretch": one.position * count // length,
                "sentence": one.position,
                "answer": normal_form(one.question.answer) if one.question.answer else one.topic,
                "topic": one.topic,
            }
            is_new = all(used[name, marks[name]] < limit for name, limit in most.items())
            if len(chosen) < count and i not in chosen and is_new:
                chosen[i] = one
                used.update(marks.items())

    sound = [(i, one) for i, one in enumerate(ranked) if one.question.score > 0]
    floor = min((one.merit for _, one in sound[:count]), default=0) - _MARGIN
    fair = [(i, one) for i, one in sound if one.merit >= floor]
    take(((i, x) for i, x in fair if x.is_key), {"stretch": 3, "sentence": 1, "answer": 1})
    take(fair, {"stretch": 1, "answer": 1})
    for new in _PREFERENCES:
        take(sound, dict.fromkeys(new, 1))
    take(enumerate(ranked), {})
    return sorted(chosen.values(), key=_rank)


def _rank(one: Candidate) -> tuple[float, float, float]:
    return -one.strength, -one.question.score, -one.likelihood


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
