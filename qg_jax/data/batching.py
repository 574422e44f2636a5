"""Gathers a store's rows into padded batches of one vocabulary's ids, and spells ids again."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from qg_jax.data.buckets import Bucket, make_buckets
from qg_jax.data.graphs import passage_graphs
from qg_jax.data.lexicon import in_subwords
from qg_jax.data.store import Store, release_pages
from qg_jax.interfaces import Batch, Needs, Wording
from qg_jax.text import subwords
from qg_jax.text.vocab import END, PAD, UNKNOWN, Vocabulary, tag_ids, without_end


class Batcher:
    def __init__(
        self, store: Store, vocabulary: Vocabulary, max_target: int, needs: Needs | None = None
    ) -> None:
        """`max_target` is the most target tokens a row gets, END included; 0 to give none."""
        self.examples, self.vocabulary, self._needs = store, vocabulary, needs or Needs()
        # In the model's own units.
        self.store = store = (
            in_subwords(store, vocabulary.subwords) if vocabulary.subwords else store
        )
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
        return make_buckets(self.extents, most, batch_size, self._needs.target_cost)

    def representatives(self) -> np.ndarray:
        """For each row, the first that gives the model the same input."""
        if self._needs.answer or self._needs.graph:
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
        held = self._placeholders(rows, shape.source)
        spans, position = arrays.answers[rows], np.arange(shape.source, dtype=np.int32)
        distance = position - np.clip(position, spans[:, :1], spans[:, 1:] - 1)
        contextual = None
        if reader := self._needs.context:
            contextual = reader.inputs([*map(self._wording, rows)], shape.source, shape.answer)
        release_pages(*arrays)

        def ids(words: np.ndarray, is_real: np.ndarray, copies: bool = True) -> Any:
            """UNKNOWN for a word that can be neither generated nor copied."""
            same = (words[:, :, None] == source[:, None, :]) & real[:, None, :]
            first, is_there = same.argmax(axis=2).astype(np.int32), same.any(axis=2)
            found = np.take_along_axis(held, first, axis=1) * is_there
            found = np.where(found > 0, found, self._word_ids[words])
            found = np.where(is_there & (found == UNKNOWN), self.vocabulary.size + first, found)
            is_possible = (found < self.vocabulary.output_size) | (is_there & copies)
            return np.where(is_real, np.where(is_possible, found, UNKNOWN), PAD)

        target = ids(question, real_target, self._needs.copies)
        target[real_target & (np.arange(shape.target) == self.store.lengths[rows, 2, None])] = END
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
            answer_distance=distance * real if self._needs.answer else None,
        )

    def spell(self, row: int, tokens: Iterable[int]) -> list[str]:
        """The words of a question about that row: never a placeholder, nor a piece of a word."""
        store = self.store
        units = self.vocabulary.spell(without_end(tokens), store.source(row), store.entities(row))
        return subwords.join(units) if self.vocabulary.subwords else units

    def _placeholders(self, rows: np.ndarray, width: int) -> np.ndarray:
        """The placeholder at each source position, or 0."""
        held = np.zeros((len(rows), width), np.int32)
        for n, row in enumerate(rows if self.vocabulary.placeholders else ()):
            words = self.store.source(row)
            ids = self.vocabulary.placeholder_ids(words, self.store.entities(row))
            held[n, : len(words)] = [ids.get(word, 0) for word in words]
        return held

    def _wording(self, row: int) -> Wording:
        words = self.store.written(row)
        return words, words[slice(*self.store.arrays.answers[row])] if self._needs.answer else []
