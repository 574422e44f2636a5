"""Gathers a store's rows into padded batches of one vocabulary's ids, and spells ids again."""

from collections.abc import Iterable, Sequence
from typing import Any

import jraph
import numpy as np
from numpy.lib.stride_tricks import as_strided

from qg_jax.data.buckets import Bucket, Shape, make_buckets
from qg_jax.data.lexicon import in_subwords
from qg_jax.data.store import Store, release_pages
from qg_jax.interfaces import Batch, ContextReader, Wording
from qg_jax.runtime import tuning
from qg_jax.text import subwords
from qg_jax.text.vocab import END, UNKNOWN, Vocabulary, tag_ids, without_end


class Batcher:
    """What all families' batches have. A family's codec extends it with what its model needs."""

    target_cost = 0.4  # Of a padded target position, where a source position costs 1.

    def __init__(
        self,
        store: Store,
        vocabulary: Vocabulary,
        max_target: int,
        context: ContextReader | None = None,
        *,
        reads_answer: bool = True,
        copies: bool = True,
    ) -> None:
        """`max_target` is the most target tokens a row gets, END included; 0 to give none.

        With `copies`, a target may hold a word that only copying can give.
        """
        self.examples, self.vocabulary, self._context = store, vocabulary, context
        self._reads_answer, self._copies = reads_answer, copies
        self._releases_pages = tuning.current().releases_pages
        # In the model's own units.
        self.store = store = (
            in_subwords(store, vocabulary.subwords) if vocabulary.subwords else store
        )
        self._word_ids = np.array(vocabulary.word_ids(store.words), np.int32)
        self._pos_ids = np.array(tag_ids(vocabulary.pos_tags, store.pos_tags), np.int32)
        self._ner_ids = np.array(tag_ids(vocabulary.ner_tags, store.ner_tags), np.int32)
        self.question_lengths = store.lengths[:, 2]  # Before any is cut.
        self.lengths = store.lengths.copy()  # Of source, answer and target.
        self.lengths[:, 2] = np.minimum(self.lengths[:, 2] + 1, max_target)
        self.lengths[:, 1] *= self._reads_answer
        self._held: dict[int, np.ndarray] = {}
        self.rooms = np.zeros(len(store), np.int32)
        if reader := self._context:
            self.rooms[:] = [reader.room(self._wording(row)) for row in range(len(store))]

    @property
    def extents(self) -> np.ndarray:
        """(examples, 3): the smallest shape that holds each."""
        return np.column_stack([np.maximum(self.lengths[:, 0], self.rooms), self.lengths[:, 1:]])

    def buckets(self, most: int, batch_size: int) -> list[Bucket]:
        return make_buckets(self.extents, most, batch_size, self.target_cost)

    def representatives(self) -> np.ndarray:
        """For each row, the first that gives the model the same input."""
        if self._reads_answer:
            return np.arange(len(self.store))
        firsts: dict[Any, int] = {}
        a, found = self.store.arrays, []
        for row, (_, context) in enumerate(self.store.ids_and_contexts):
            span = slice(*a.source_offsets[row : row + 2])
            key = context, *(x[span].tobytes() for x in (a.words, a.capitals, a.pos, a.ner))
            found.append(firsts.setdefault(key, row))
        return np.array(found)

    def batch(self, bucket: Bucket, places: range) -> Batch:
        """The bucket's rows at `places`, as NumPy arrays. Past its end come weightless repeats."""
        return self.batches([bucket], bucket.shape, places)

    def batches(self, buckets: Sequence[Bucket], shape: Shape, places: range) -> Batch:
        """One batch after another, in one shape. Many take little longer than one."""
        arrays = self.store.arrays
        rows, place, weight = self.rows_at(buckets, places)
        lengths, spans = self.lengths[rows], arrays.answers[rows]
        real, real_answer, real_target = (
            np.arange(width, dtype=np.int32) < lengths[:, axis, None]
            for axis, width in enumerate(shape)
        )
        starts = arrays.source_offsets[rows]
        words, capitals, pos, ner = (
            runs_of(array, starts, shape.source)
            for array in (arrays.words, arrays.capitals, arrays.pos, arrays.ner)
        )
        source_words = np.where(real, words, -1)
        source = self._source_ids(rows, source_words, real)
        asked = runs_of(arrays.question_words, arrays.question_offsets[rows], shape.target)
        target = self._target_ids(asked, source_words, source)
        target[np.arange(shape.target) == self.store.lengths[rows, 2, None]] = END
        firsts = np.arange(len(rows)) * shape.source + spans[:, 0]
        answer = runs_of(source.ravel(), firsts, shape.answer)
        graph, contextual, distance = self.graphs(starts, real), None, None
        if reader := self._context:
            contextual = reader.inputs([*map(self._wording, rows)], shape.source, shape.answer)
        if self._reads_answer:
            position = np.arange(shape.source, dtype=np.int32)
            nearest = np.minimum(np.maximum(position, spans[:, :1]), spans[:, 1:] - 1)
            distance = (position - nearest) * real
        if self._releases_pages:
            release_pages(*arrays)
        fields: dict[str, Any] = {  # PAD is 0.
            "place": place,
            "source": source,
            "capitals": (capitals & real).astype(np.int32),
            "pos": self._pos_ids.take(pos) * real,
            "ner": self._ner_ids.take(ner) * real,
            "answer": answer * real_answer,
            "target": target * real_target,
        }
        return Batch(weight, graph=graph, contextual=contextual, answer_distance=distance, **fields)

    def rows_at(self, buckets: Sequence[Bucket], places: range) -> tuple[np.ndarray, Any, Any]:
        """The store's rows for one batch after another, and their places and weights."""
        place = np.arange(places.start, places.stop, dtype=np.int32)
        rows = np.concatenate([bucket.rows[place % len(bucket.rows)] for bucket in buckets])
        weight = np.concatenate([place < len(bucket.rows) for bucket in buckets], dtype=np.float32)
        return rows, np.tile(place, len(buckets)), weight

    def graphs(self, starts: np.ndarray, real: np.ndarray) -> jraph.GraphsTuple | None:
        """For a model that reads a graph. Each row's words begin at its start in the store."""
        return None

    def spell(self, row: int, tokens: Iterable[int]) -> list[str]:
        """The words of a question about that row: never a placeholder, nor a piece of a word."""
        store = self.store
        units = self.vocabulary.spell(without_end(tokens), store.source(row), store.entities(row))
        return subwords.join(units) if self.vocabulary.subwords else units

    def text(self, row: int, tokens: Iterable[int]) -> str | None:
        """The same as ordinary text, from a model that writes capitals and spaces itself."""
        return None

    def _source_ids(self, rows: np.ndarray, words: np.ndarray, real: np.ndarray) -> np.ndarray:
        """A word's placeholder, or else its own id, or else the copy id of its first use."""
        ids = self._word_ids.take(words) * real
        if self.vocabulary.placeholders:
            held = np.concatenate([*map(self._placeholders, rows.tolist())])
            ids[real] = np.where(held > 0, held, ids[real])
        row, at = _where(ids == UNKNOWN)
        if len(row):
            ids[row, at] = self.vocabulary.size + (words[row] == words[row, at, None]).argmax(
                axis=1
            )
        return ids

    def _target_ids(
        self, words: np.ndarray, source_words: np.ndarray, source: np.ndarray
    ) -> np.ndarray:
        """A word of the source has its id there. UNKNOWN can be neither generated nor copied."""
        ids, outputs = self._word_ids.take(words), self.vocabulary.output_size
        # Few words need looking for in the source, unless any of them may have a placeholder.
        is_open = (ids == UNKNOWN) | (ids >= (0 if self.vocabulary.placeholders else outputs))
        row, at = _where(is_open)
        same = source_words[row] == words[row, at, None]
        is_there = same.any(axis=1)
        found = np.where(is_there, source[row, same.argmax(axis=1)], ids[row, at])
        ids[row, at] = np.where((found < outputs) | (is_there & self._copies), found, UNKNOWN)
        return ids

    def _placeholders(self, row: int) -> np.ndarray:
        """The placeholder at each source position, or 0."""
        if (held := self._held.get(row)) is None:
            words = self.store.source(row)
            ids = self.vocabulary.placeholder_ids(words, self.store.entities(row))
            held = np.array([ids.get(word, 0) for word in words], np.int32)
            if not self._releases_pages:
                self._held[row] = held
        return held

    def _wording(self, row: int) -> Wording:
        words = self.store.written(row)
        return words, words[slice(*self.store.arrays.answers[row])] if self._reads_answer else []


def runs_of(array: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray:
    """`width` items from each start, copied a run at a time. Past the end, the last repeats."""
    if (fitting := len(array) - width + 1) <= 0:
        return array.take(starts[:, None] + np.arange(width), mode="clip")
    windows = as_strided(array, (fitting, width), 2 * array.strides, writeable=False)
    runs = windows[np.minimum(starts, fitting - 1)]
    if len(late := np.flatnonzero(starts >= fitting)):
        runs[late] = array.take(starts[late, None] + np.arange(width), mode="clip")
    return runs


def _where(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.nonzero`, which is many times slower for a matrix than for a vector."""
    return np.divmod(np.flatnonzero(mask), max(mask.shape[1], 1))
