"""Annotated examples as flat arrays, memory-mapped from a folder.

A store numbers its own words and tags, so it serves every vocabulary and every model.
"""

import functools
import mmap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qg_jax.errors import UserError
from qg_jax.runtime import assets
from qg_jax.runtime.files import read_json, read_versioned, staged, write_json
from qg_jax.text.casing import as_written
from qg_jax.text.example import Example, Token
from qg_jax.text.vocab import Vocabulary

FORMAT_VERSION = 1


class Arrays(NamedTuple):
    # Example i owns tokens offsets[i] to offsets[i + 1] of the next six.
    source_offsets: np.ndarray
    words: np.ndarray
    capitals: np.ndarray
    pos: np.ndarray
    ner: np.ndarray
    heads: np.ndarray
    opens_sentence: np.ndarray
    answers: np.ndarray  # (examples, 2): first token and end, within the source.
    question_offsets: np.ndarray
    question_words: np.ndarray


@dataclass(frozen=True, eq=False)
class Store:
    arrays: Arrays
    words: Sequence[str]
    pos_tags: Sequence[str]
    ner_tags: Sequence[str]
    counts: Mapping[str, int]  # What preparing skipped or adjusted.
    labels: Path | Sequence[Sequence[Any]]  # Each id, context and any surroundings, or their file.

    def __len__(self) -> int:
        return len(self.arrays.answers)

    @classmethod
    def build(cls, examples: Sequence[Example], counts: Mapping[str, int]) -> "Store":
        words: dict[str, int] = {}
        pos: dict[str, int] = {}
        ner: dict[str, int] = {}

        def numbered(names: Iterable[str], ids: dict[str, int], dtype: type) -> np.ndarray:
            return np.fromiter((ids.setdefault(name, len(ids)) for name in names), dtype)

        tokens = [token for example in examples for token in example.source]
        arrays = Arrays(
            source_offsets=np.cumsum([0, *(len(example.source) for example in examples)]),
            words=numbered((token.word for token in tokens), words, np.int32),
            capitals=np.array([token.capital for token in tokens], bool),
            pos=numbered((token.pos for token in tokens), pos, np.int16),
            ner=numbered((token.ner for token in tokens), ner, np.int16),
            heads=np.array([token.head for token in tokens], np.int32),
            opens_sentence=np.array([token.opens_sentence for token in tokens], bool),
            answers=np.array([example.answer for example in examples], np.int32),
            question_offsets=np.cumsum([0, *(len(example.question) for example in examples)]),
            question_words=numbered((w for e in examples for w in e.question), words, np.int32),
        )
        labels = [(x.id, x.context, x.surroundings)[: 2 + bool(x.surroundings)] for x in examples]
        return cls(arrays, list(words), list(pos), list(ner), dict(counts), labels)

    @classmethod
    def open(cls, folder: Path) -> "Store":
        header = read_versioned(folder / "store.json", FORMAT_VERSION)
        arrays = Arrays(*(open_array(folder / f"{name}.npy") for name in Arrays._fields))
        return cls(arrays, labels=folder / "labels.json", **header)

    def save(self, folder: Path) -> None:
        with staged(folder) as scratch:
            scratch.mkdir(assets.FOLDER_MODE)
            header = {n: getattr(self, n) for n in ("counts", "pos_tags", "ner_tags", "words")}
            write_json(scratch / "store.json", {"format_version": FORMAT_VERSION, **header})
            write_json(scratch / "labels.json", self._labels)
            for name, array in self.arrays._asdict().items():
                np.save(scratch / f"{name}.npy", array, allow_pickle=False)

    @functools.cached_property
    def ids_and_contexts(self) -> Sequence[Sequence[Any]]:
        return [label[:2] if len(label) > 2 else label for label in self._labels]

    @functools.cached_property
    def _labels(self) -> Sequence[Sequence[Any]]:
        return read_json(self.labels) if isinstance(self.labels, Path) else self.labels

    def text(self, i: int) -> str:
        """What the source's tokens were cut from."""
        return self._labels[i][-1]

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """(examples, 3): the words of each source, answer and question."""
        a = self.arrays
        columns = np.diff(a.source_offsets), np.diff(a.answers)[:, 0], np.diff(a.question_offsets)
        return np.stack(columns, axis=1).astype(np.int32)

    def source(self, i: int) -> list[str]:
        start, end = self.arrays.source_offsets[i : i + 2]
        return [self.words[word] for word in self.arrays.words[start:end].tolist()]

    def entities(self, i: int) -> list[str]:
        start, end = self.arrays.source_offsets[i : i + 2]
        return [self.ner_tags[tag] for tag in self.arrays.ner[start:end].tolist()]

    def written(self, i: int) -> list[str]:
        """The source's words with their capitals, and with ordinary brackets and quotes."""
        start, end = self.arrays.source_offsets[i : i + 2]
        capitals = self.arrays.capitals[start:end].tolist()
        return as_written(self.source(i), capitals, self.text(i))

    def example(self, i: int) -> Example:
        """The stored example, but for its tokens' character offsets."""
        a, span = self.arrays, slice(*self.arrays.source_offsets[i : i + 2])
        columns = (x[span].tolist() for x in (a.capitals, a.pos, a.ner, a.heads, a.opens_sentence))
        source = tuple(
            Token(word, 0, 0, capital, self.pos_tags[pos], self.ner_tags[ner], head, opens)
            for word, capital, pos, ner, head, opens in zip(self.source(i), *columns, strict=True)
        )
        (name, context, *others), (first, end) = self._labels[i], a.answers[i].tolist()
        return Example(name, context, source, (first, end), tuple(self.question(i)), *others)

    def question(self, i: int) -> list[str]:
        start, end = self.arrays.question_offsets[i : i + 2]
        return [self.words[word] for word in self.arrays.question_words[start:end]]

    def vocabulary(self, size: int) -> Vocabulary:
        """The `size` most frequent words of sources, answers and questions; ties by spelling."""
        a = self.arrays
        edges = np.zeros(len(a.words) + 1, np.int8)
        np.add.at(edges, a.source_offsets[:-1] + a.answers[:, 0], 1)
        np.add.at(edges, a.source_offsets[:-1] + a.answers[:, 1], -1)
        answer_words = a.words[np.cumsum(edges[:-1], dtype=np.int8) > 0]
        parts = a.words, answer_words, a.question_words
        counts = np.sum([np.bincount(part, minlength=len(self.words)) for part in parts], axis=0)
        ranked = sorted(zip((-counts).tolist(), self.words, strict=True))[:size]
        words = tuple(word for _, word in ranked)
        return Vocabulary(words, tuple(sorted(self.pos_tags)), tuple(sorted(self.ner_tags)))


def release_pages(*arrays: np.ndarray) -> None:
    """Stops holding what was read of mapped arrays, so that memory does not grow with the data."""
    for array in arrays:
        mapping = getattr(array.base, "base", None)
        if isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)


def open_array(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise UserError(
            f"{path} is damaged ({error}). Delete {path.parent}, and it will be prepared again."
        ) from error
