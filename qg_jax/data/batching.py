"""Gathers a store's rows into padded batches of one vocabulary's ids."""

from typing import Any

import numpy as np

from qg_jax.data.buckets import Bucket, make_buckets
from qg_jax.data.graphs import passage_graphs
from qg_jax.data.store import Store, release_pages
from qg_jax.interfaces import Batch, Needs, Wording
from qg_jax.text.vocab import END, PAD, UNKNOWN, Vocabulary, tag_ids


class Batcher:
    def __init__(
        self, store: Store, vocabulary: Vocabulary, max_target: int, needs: Needs | None = None
    ) -> None:
        """`max_target` is the most target tokens a row gets, END included; 0 to give none."""
        self.store, self.vocabulary, self._needs = store, vocabulary, needs or Needs()
        self._word_ids = np.array(vocabulary.word_ids(store.words), np.int32)
        self._pos_ids = np.array(tag_ids(vocabulary.pos_tags, store.pos_tags), np.int32)
        self._ner_ids = np.array(tag_ids(vocabulary.ner_tags, store.ner_tags), np.int32)
        self.lengths = store.lengths.copy()  # Of source, answer and target.
        self.lengths[:, 2] = np.minimum(self.lengths[:, 2] + 1, max_target)
        self.lengths[:, 1] *= self._needs.answer
        self.rooms = np.zeros(len(store), np.int32)
        if reader := self._needs.context:
            self.rooms[:] = [reader.room(self._wording(row)) for row in range(len(store))]

    @property
    def extents(self) -> np.ndarray:
        """(examples, 3): the smallest shape that holds each."""
        return np.column_stack([np.maximum(self.lengths[:, 0], self.rooms), self.lengths[:, 1:]])

    def buckets(self, most: int, batch_size: int) -> list[Bucket]:
        return make_buckets(self.extents, most, batch_size)

    def batch(self, bucket: Bucket, places: range) -> Batch:
        """The bucket's rows at `places`, as NumPy arrays. Past its end come weightless repeats."""
        arrays, shape = self.store.arrays, bucket.shape
        place: Any = np.array(places, np.int32)
        rows = bucket.rows[place % len(bucket.rows)]
        lengths = self.lengths[rows]

        def gather(array: np.ndarray, starts: np.ndarray, axis: int) -> tuple[Any, np.ndarray]:
            real = np.arange(shape[axis]) < lengths[:, axis, None]
            places = starts[:, None] + np.arange(shape[axis])
            return array[np.minimum(places, len(array) - 1)], real

        starts = arrays.source_offsets[rows]
        source, real = gather(arrays.words, starts, 0)
        answer, real_answer = gather(arrays.words, starts + arrays.answers[rows, 0], 1)
        question, real_target = gather(arrays.question_words, arrays.question_offsets[rows], 2)
        capitals, pos, ner, heads, opens_sentence = (
            gather(array, starts, 0)[0]
            for array in (
                arrays.capitals,
                arrays.pos,
                arrays.ner,
                arrays.heads,
                arrays.opens_sentence,
            )
        )
        release_pages(*arrays)

        def ids(words: np.ndarray, is_real: np.ndarray) -> Any:
            same = (words[:, :, None] == source[:, None, :]) & real[:, None, :]
            known = self._word_ids[words]
            copy_ids = self.vocabulary.size + same.argmax(axis=2).astype(np.int32)
            copied = (known == UNKNOWN) & same.any(axis=2)
            return np.where(is_real, np.where(copied, copy_ids, known), PAD)

        target = ids(question, real_target)
        target[real_target & (np.arange(shape.target) == self.store.lengths[rows, 2, None])] = END
        contextual = None
        if reader := self._needs.context:
            contextual = reader.inputs([*map(self._wording, rows)], shape.source, shape.answer)
        return Batch(
            weight=(place < len(bucket.rows)).astype(np.float32),
            place=place,
            source=ids(source, real),
            capitals=(capitals & real).astype(np.int32),
            pos=self._pos_ids[pos] * real,
            ner=self._ner_ids[ner] * real,
            answer=ids(answer, real_answer),
            graph=passage_graphs(heads, opens_sentence, real) if self._needs.graph else None,
            target=target,
            contextual=contextual,
        )

    def _wording(self, row: int) -> Wording:
        words = self.store.written(row)
        return words, words[slice(*self.store.arrays.answers[row])] if self._needs.answer else []
