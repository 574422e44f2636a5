"""The demo's corpus: model-written sentences and questions, with other subjects in each part."""

import itertools
import tomllib
from pathlib import Path

from qg_jax.readers.row import Passage, Row


def rows(part: str) -> list[Row]:
    """The subjects take turns, so that the first few rows are a fair sample."""
    corpus = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    subjects = (_rows_on(subject, sentences) for subject, sentences in corpus[part].items())
    return [row for turn in itertools.zip_longest(*subjects) for row in turn if row]


def _rows_on(subject: str, sentences: dict[str, dict[str, str]]) -> list[Row]:
    made: list[Row] = []
    for sentence, questions in sentences.items():
        for answer, question in questions.items():
            span = (start := sentence.index(answer), start + len(answer))
            made.append(Row(f"{subject}-{len(made) + 1}", Passage(sentence), span, question))
    return made
