"""A question as every kind of quiz shows it."""

from typing import NamedTuple


class Item(NamedTuple):
    id: str | int
    question: str
    score: float
    before: str  # Its sentence up to the answer, or all of it if there is none.
    answer: str
    after: str
    choices: tuple[str, ...] = ()
    correct_choice: int | None = None

    @property
    def sentence(self) -> str:
        return self.before + self.answer + self.after
