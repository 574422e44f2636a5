"""How many questions a user wants, and of what kind."""

from typing import NamedTuple

import numpy as np

from qg_jax.errors import UserError
from qg_jax.generation.choices import MAX_CHOICES
from qg_jax.generation.requests import Request

MAX_N_BEST = 50


class Options(NamedTuple):
    num_questions: int | None = None
    n_best: int = 1
    choices: int | None = None
    verify: bool = False
    min_score: float = 0

    def check(self) -> None:
        for name in ("num_questions", "n_best", "choices"):
            value = getattr(self, name)
            is_count = isinstance(value, int | np.integer) and not isinstance(value, bool)
            if not (is_count and value > 0) and (value is not None or name == "n_best"):
                raise UserError(f"{name} must be a whole number of 1 or more, not {value!r}.")
        if self.n_best > MAX_N_BEST:
            raise UserError(f"n_best can be {MAX_N_BEST} at most, not {self.n_best}.")
        is_number = isinstance(self.min_score, int | float | np.floating)
        if not (is_number and 0 <= self.min_score <= 1):
            raise UserError(f"min_score must be from 0 to 1, not {self.min_score!r}.")
        if self.choices and not 2 <= self.choices <= MAX_CHOICES:
            raise UserError(f"choices must be from 2 to {MAX_CHOICES}, not {self.choices}.")

    def each(self, request: Request) -> int:
        """The most questions on one answer. A given answer is the text's only one."""
        if request.answer and self.num_questions:
            return min(self.num_questions, MAX_N_BEST)
        return self.n_best
