"""The bodies of the API's requests and responses."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Ask(_Strict):
    text: str
    answer: str | None = Field(None, description="What to ask about. Without it, some are chosen.")
    answer_start: StrictInt | None = Field(None, description="In Unicode code points.")
    num_questions: StrictInt | None = None
    n_best: StrictInt = 1
    choices: StrictInt | None = Field(None, description="How many options each question gets.")
    verify: bool = Field(False, description="Have a reader answer each question, and rank by that.")
    min_score: float = 0
    terms: list[str] = Field([], description="Key terms, which are preferred as answers.")
    stream: bool = Field(False, description="Send lines of progress before the result's line.")


class Question(_Strict):
    question: str = Field(pattern=r"\S")
    score: float = Field(0, allow_inf_nan=False)
    answer: str | None = None
    answer_start: int | None = None
    sentence: str
    choices: list[str] = Field([], max_length=8)
    correct_choice: int | None = None
    agreement: float | None = Field(None, ge=0, le=1)


class Questions(BaseModel):
    questions: list[Question]
    warnings: list[str]


class Text(BaseModel):
    text: str
    terms: list[str]
    warnings: list[str]


class Export(_Strict):
    text: str
    questions: list[Question]
    format: Literal["jsonl", "csv", "squad", "qa", "html", "gift", "anki"]
    name: str = Field("Questions", max_length=100, description="Of the file, and of an Anki deck.")
