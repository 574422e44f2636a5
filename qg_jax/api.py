"""The Python interface for generating questions."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, overload

import numpy as np

from qg_jax.errors import UserError
from qg_jax.generation.options import Options
from qg_jax.generation.pipeline import Pipeline
from qg_jax.generation.questions import Question
from qg_jax.generation.requests import Request, text_request
from qg_jax.readers.fields import BadRow
from qg_jax.stored.model_folder import BUNDLED, load_model

log = logging.getLogger(__name__)

Answer = str | int | float | None
_users: set[int] = set()  # The processes that made a generator. A fork inherits its parent's.


class QuestionGenerator:
    """Make one with `load`, and keep it: the first call for each length of text compiles."""

    def __init__(self, _pipeline: Pipeline) -> None:
        self._pipeline = _pipeline
        _users.add(os.getpid())

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> "QuestionGenerator":
        """Opens "best", or a model folder or workdir of any family. By default, "bundled"."""
        _refuse_fork()
        return cls(Pipeline(load_model(BUNDLED if path is None else Path(path).expanduser())))

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        text: str,
        answer: Answer = None,
        *,
        answer_start: int | None = None,
        num_questions: int | None = None,
        n_best: int = 1,
        choices: int | None = None,
        verify: bool = False,
        min_score: float = 0,
    ) -> list[Question]: ...

    @overload
    def generate(
        self,
        text: Iterable[str],
        answer: Answer | Iterable[Answer] = None,
        *,
        answer_start: Iterable[int | None] | None = None,
        num_questions: int | None = None,
        n_best: int = 1,
        choices: int | None = None,
        verify: bool = False,
        min_score: float = 0,
    ) -> list[list[Question]]: ...

    def generate(
        self,
        text: str | Iterable[str],
        answer: Answer | Iterable[Answer] = None,
        *,
        answer_start: int | Iterable[int | None] | None = None,
        num_questions: int | None = None,
        n_best: int = 1,
        choices: int | None = None,
        verify: bool = False,
        min_score: float = 0,
    ) -> list[Question] | list[list[Question]]:
        """The questions for one text, or a list of them for each of many texts.

        `answer` is text to find, and a number counts as text; `answer_start` is a character
        offset. With neither, answers are proposed. For many texts, give one of each per text.
        `choices` gives each question so many options, of which its answer is one. `verify` has a
        reader answer each question, and `min_score` drops the weak ones.
        Raises UserError, before any work, if a text is empty or lacks its answer. Warnings, such
        as why there are fewer questions than asked for, go to the `qg_jax` logger.
        """
        _refuse_fork()
        wanted = Options(num_questions, n_best, choices, bool(verify), min_score)
        wanted.check()
        if isinstance(text, str):
            requests = [_request("the text", text, answer, answer_start)]
        elif isinstance(text, Iterable) and not isinstance(text, bytes | dict):
            texts = list(text)
            columns = (
                _column("answer", answer, len(texts)),
                _column("answer_start", answer_start, len(texts)),
            )
            rows = enumerate(zip(texts, *columns, strict=True))
            requests = [_request(f"text[{n}]", *row) for n, row in rows]
        else:
            raise UserError(f"text must be a str, or many of them, not {type(text).__name__}.")
        results = []
        for request, chosen, notes in self._pipeline.ask(requests, wanted):
            for note in notes:
                log.warning("%s: %s", request.place, note)
            results.append([one.question for one in chosen])
        return results[0] if isinstance(text, str) else results


def _refuse_fork() -> None:
    """JAX's threads do not survive a fork, so its next computation would wait for ever."""
    if _users - {os.getpid()}:
        raise UserError(
            "This process was forked from one that has a QuestionGenerator, and JAX cannot run "
            'in it. Start workers with multiprocessing.get_context("spawn"), and load one in each.'
        )


def _column(name: str, given: Any, count: int) -> list[Any]:
    """One value serves every text."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return count * [given]
    if len(values := list(given)) != count:
        raise UserError(f"There are {count} texts, but {name} has {len(values)} items.")
    return values


def _request(place: str, text: Any, answer: Any, answer_start: Any) -> Request:
    answer, answer_start = (
        None if x != x else x for x in map(_scalar, (answer, answer_start))
    )  # NaN.
    if not isinstance(text, str):
        raise UserError(f"{place} must be a str, not {type(text).__name__}.")
    if answer is not None and type(answer) not in (str, int, float):
        raise UserError(
            f"The answer for {place} must be text or a number, not {type(answer).__name__}."
        )
    try:
        return text_request(str(text), None if answer is None else str(answer), answer_start, place)
    except BadRow as error:
        raise UserError(f"{place}: {error}.") from error


def _scalar(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value.item() if isinstance(value, np.generic) else value
