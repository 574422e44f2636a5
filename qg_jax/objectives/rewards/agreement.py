"""The reward for a question that a reader answers with the answer that it was asked about."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from qg_jax.interfaces import Batch
from qg_jax.models.contextual.reader import Case, Reader
from qg_jax.objectives.settings import ScstSettings
from qg_jax.text import prompts, prose, subwords
from qg_jax.text.vocab import FIRST_WORD, Vocabulary, without_end


class Agreement:
    def __init__(self, settings: ScstSettings, vocabulary: Vocabulary) -> None:
        self._settings, self._vocabulary = settings, vocabulary

    def __call__(
        self, batch: Batch, tokens: Int[np.ndarray, "batch slot time"]
    ) -> Float[np.ndarray, "batch slot"]:
        """With its weight. A filler row gets 0."""
        rewards, rows = np.zeros(tokens.shape[:2], np.float32), np.flatnonzero(batch.weight)
        if self._settings.agreement_weight and len(rows):
            cases = [case for row in rows for case in self._cases(batch, row, tokens[row])]
            distinct = list(dict.fromkeys(cases))
            found = dict(zip(distinct, self._reader.agreements(distinct), strict=True))
            rewards[rows] = np.reshape([found[case] for case in cases], (len(rows), -1))
        return self._settings.agreement_weight * rewards

    @functools.cached_property
    def _reader(self) -> Reader:
        return Reader(self._settings.reader, "scst.reader")

    def _cases(self, batch: Batch, row: Any, questions: np.ndarray) -> list[Case]:
        source = np.asarray(batch.source[row])
        if self._vocabulary.subwords:
            capitals = set()
            passage, answer = prompts.passage_and_answer(self._text(source, set())) or ("", "")
        else:
            capitals = set(source[np.asarray(batch.capitals[row]) > 0].tolist())
            passage, answer = (self._text(ids, capitals) for ids in (source, batch.answer[row]))
        span = (start := max(passage.find(answer), 0)), start + len(answer)
        return [Case(self._text(question, capitals), passage, span) for question in questions]

    def _text(self, ids: Any, capitals: set[int]) -> str:
        """A batch does not spell a word outside the vocabulary, so each gets an invented name."""
        known, size = self._vocabulary.words, self._vocabulary.size
        ids = [i for i in without_end(ids) if i >= FIRST_WORD]
        words = [known[i - FIRST_WORD] if i < size else _name(i - size) for i in ids]
        if self._vocabulary.subwords:
            return " ".join(subwords.join(words))
        pairs = zip(ids, words, strict=True)
        return prose.joined([word.capitalize() if i in capitals else word for i, word in pairs])


def _name(number: int) -> str:
    return f"{'bdfgkmnprstvz'[number % 13]}ar{'bdfgklmnstv'[number % 11]}on"
