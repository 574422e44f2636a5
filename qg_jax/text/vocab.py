"""The words and tags that a model knows, and their ids."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from qg_jax.text import placeholders

# The control tokens have ids but no spelling, so no text can be mistaken for one.
PAD, START, END, UNKNOWN = range(4)
FIRST_WORD = 4
UNKNOWN_WORD = "<unk>"
PRETRAINED_PIECES = "pretrained"  # For `subwords`, where a pretrained network has the tokenizer.


@dataclass(frozen=True)
class Vocabulary:
    """Ids from `size` upward are copy ids: `size + i` is the source's word at position `i`.

    `words` starts with the placeholders, then the plain words, then the other outputs.
    """

    words: tuple[str, ...]
    pos_tags: tuple[str, ...]
    ner_tags: tuple[str, ...]
    outputs: int = 0  # How many words a trained output layer has. 0 ties it to the whole table.
    placeholders: int = 0
    plain: int = 0  # Words that never become placeholders.
    subwords: str = ""  # A SentencePiece model, if `words` are its pieces.

    @classmethod
    def from_lists(cls, lists: Mapping[str, Any]) -> "Vocabulary":
        fields: Any = {name: tuple(x) if isinstance(x, list) else x for name, x in lists.items()}
        return cls(**fields)

    @property
    def size(self) -> int:
        return FIRST_WORD + len(self.words)

    @property
    def output_size(self) -> int:
        """A word with a higher id can be read and copied, but not generated."""
        return FIRST_WORD + self.outputs if self.outputs else self.size

    @property
    def first_free(self) -> int:
        """The first id that search may choose whatever the source holds."""
        return FIRST_WORD + self.placeholders

    @property
    def identity(self) -> tuple[Any, ...]:
        """For fingerprints. Those in workdirs of format 1 were of the three lists alone."""
        return dataclasses.astuple(self)[: None if self.outputs else 3]

    def word_ids(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def placeholder_ids(self, words: Sequence[str], tags: Sequence[str]) -> dict[str, int]:
        """For the entity words of one source."""
        if not self.placeholders:
            return {}
        assigned = placeholders.assign(words, tags, self._ids, self._plain)
        return {word: self._ids[placeholder] for word, placeholder in assigned.items()}

    def spell(
        self, ids: Iterable[int], source: Sequence[str], tags: Sequence[str] = ()
    ) -> list[str]:
        """`tags` are the source's entity types, which give placeholders their words back."""
        held = {i: word for word, i in self.placeholder_ids(source, tags).items()}

        def word(i: int) -> str:
            if i < self.first_free:
                return held.get(i, UNKNOWN_WORD)
            return self.words[i - FIRST_WORD] if i < self.size else source[i - self.size]

        return [word(int(i)) for i in ids]

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words, FIRST_WORD)}

    @functools.cached_property
    def _plain(self) -> frozenset[str]:
        return frozenset(self.words[self.placeholders : self.placeholders + self.plain])


def tag_ids(known: Sequence[str], tags: Iterable[str]) -> list[int]:
    """Id 0 stands for a tag that training never saw."""
    return [known.index(tag) + 1 if tag in known else 0 for tag in tags]


def without_end(tokens: Iterable[int]) -> list[int]:
    """The ids of a question's words, from its padded tokens."""
    return [int(token) for token in tokens if token not in (END, PAD)]
