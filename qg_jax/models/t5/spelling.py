"""Gives a question its passage's spelling, where T5's pieces cannot hold it.

The tokenizer reads "10²" as "102", and has one unknown piece for the "ã" of "São" and the "μ" of
"μm". A copied word comes back in that form, so the passage's words are looked up by it.
"""

import itertools
import operator
import re
from collections.abc import Sequence
from typing import Any

from qg_jax.text.prose import UNWRITTEN

_UNKNOWN = "<unk>"
_WORD = re.compile(r"[^\s.…,;:?!()\[\]'‘’\"“”/–—-]+")


class Speller:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.items()
        self._marks = {i for i, token in added if token.special and token.content != _UNKNOWN}

    def __call__(self, ids: Sequence[int], passage: str, answer_start: int) -> str:
        """An unknown piece that no word of the passage explains becomes `UNWRITTEN`."""
        question, own = self._text(ids), list(_WORD.finditer(passage))
        written = [word[0] for word in own]
        read = [self._text(self._tokenizer.encode(x, add_special_tokens=False)) for x in written]
        asked = list(_WORD.finditer(question))
        source, words = [x.casefold() for x in read], [x[0].casefold() for x in asked]
        for i, word in reversed(list(enumerate(asked))):
            places = [
                (-_shared(words, i, source, n), abs(own[n].start() - answer_start), n)
                for n, other in enumerate(source)
                if other == words[i]
            ]
            if places and read[n := min(places)[-1]] != written[n]:
                question = question[: word.start()] + written[n] + question[word.end() :]
        return question

    def _text(self, ids: Sequence[int]) -> str:
        kept = [i for i in ids if i not in self._marks]
        text: str = self._tokenizer.decode(kept, skip_special_tokens=False)
        return text.replace(_UNKNOWN, UNWRITTEN).strip()


def _shared(words: Sequence[str], i: int, source: Sequence[str], n: int) -> int:
    """The length of the run of equal words through `words[i]` and `source[n]`."""

    def run(step: int) -> int:
        equal = map(operator.eq, words[i::step], source[n::step])
        return sum(itertools.takewhile(bool, equal))

    return run(-1) + run(1) - 1
