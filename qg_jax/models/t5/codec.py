"""T5's batches: a prompt and a question as ordinary text, in T5's own pieces."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from qg_jax.data.batching import Batcher, runs_of
from qg_jax.data.buckets import Bucket, Shape
from qg_jax.data.capitals import cased_question, learn_casing
from qg_jax.data.store import Store
from qg_jax.interfaces import Batch
from qg_jax.models import hub
from qg_jax.models.contextual.network import Network
from qg_jax.models.t5.settings import T5Settings
from qg_jax.models.t5.spelling import Speller
from qg_jax.text import prompts, prose, treebank
from qg_jax.text.vocab import END, Vocabulary, without_end


class T5Codec(Batcher):
    target_cost = 1.6  # A decoder block is larger than an encoder's, and has the output layer too.

    def __init__(
        self,
        settings: T5Settings,
        store: Store,
        vocabulary: Vocabulary,
        max_target: int,
        network: Network,
    ) -> None:
        self.examples = self.store = store
        self.vocabulary = vocabulary
        self._tokenizer = hub.tokenizer(network.description["tokenizer"])
        self._speller = Speller(self._tokenizer)
        rows, mark = range(len(store)), self._tokenizer.convert_tokens_to_ids(prompts.HIGHLIGHT)
        texts = [prompts.prompt(settings.prompt, *_passage(store, row)) for row in rows]
        parts = iter(self._encode([part for parts in texts for part in parts]))
        sources = [_between(mark, [next(parts) for _ in own]) for own in texts]
        casing = learn_casing(store) if max_target else {}
        asked = (cased_question(store, row, casing) for row in rows if max_target)
        targets = self._encode([prose.joined(words) for words in asked]) or len(store) * [
            list[int]()
        ]
        self._sources, self._targets = _Ragged(sources), _Ragged(targets)
        self.question_lengths = self._targets.lengths - 1
        cut = np.minimum(self._targets.lengths, max_target)
        self.lengths = np.column_stack([self._sources.lengths, 0 * cut, cut])
        self.rooms = np.zeros(len(store), np.int32)

    def representatives(self) -> np.ndarray:
        return np.arange(len(self.store))

    def batches(self, buckets: Sequence[Bucket], shape: Shape, places: range) -> Batch:
        rows, place, weight = self.rows_at(buckets, places)
        source = self._sources.padded(rows, self.lengths[rows, 0], shape.source)
        target = self._targets.padded(rows, self.lengths[rows, 2], shape.target)
        absent: Any = np.zeros((len(rows), 0), np.int32)
        return Batch(weight, place, source, absent, absent, absent, absent, None, target)

    def text(self, row: int, tokens: Iterable[int]) -> str:
        parts = _passage(self.store, row)
        return self._speller([i - 1 for i in without_end(tokens)], "".join(parts), len(parts[0]))

    def spell(self, row: int, tokens: Iterable[int]) -> list[str]:
        return treebank.tokenize(self.text(row, tokens))

    def _encode(self, texts: list[str]) -> list[list[int]]:
        options = {"add_special_tokens": False, "return_attention_mask": False}
        return self._tokenizer(texts, **options).input_ids if texts else []


class _Ragged:
    """Rows of T5's ids as ours, each followed by END."""

    def __init__(self, rows: Sequence[Sequence[int]]) -> None:
        self.lengths = np.array([len(row) + 1 for row in rows], np.int32)
        self._starts = np.cumsum(self.lengths) - self.lengths
        ended = itertools.chain.from_iterable((*row, END - 1) for row in rows)
        self._ids = np.fromiter(ended, np.int32) + 1

    def padded(self, rows: np.ndarray, lengths: np.ndarray, width: int) -> Any:
        return runs_of(self._ids, self._starts[rows], width) * (np.arange(width) < lengths[:, None])


def _passage(store: Store, row: int) -> tuple[str, str, str]:
    """The text before the answer, the answer, and the text after it."""
    first, end = store.arrays.answers[row].tolist()
    parts = prose.spaced(store.source(row), store.written(row), store.text(row))
    return "".join(parts[:first]), "".join(parts[first:end]), "".join(parts[end:])


def _between(mark: int | None, parts: list[list[int]]) -> list[Any]:
    return [i for n, part in enumerate(parts) for i in [mark] * bool(n) + part]
