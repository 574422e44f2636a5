"""The batches into which examples that come one by one are gathered for a search."""

from collections.abc import Callable
from typing import NamedTuple

from qg_jax.numerics import round_up
from qg_jax.runtime import tuning


class Sizes(NamedTuple):
    slots: int = 160  # Beams in a full batch.
    padded: Callable[[int], int] = lambda words: max(32, 1 << (words - 1).bit_length())

    def rows(self, width: int) -> int:
        return max(1, self.slots // width)


def search_sizes(is_large: bool) -> Sizes:
    """For a large model on a CPU, padding and filler soon cost more than another shape does."""
    if is_large and tuning.current().skips_padding:
        return Sizes(80, lambda words: round_up(words, 32))
    return Sizes()
