"""The `decode` keys."""

from dataclasses import dataclass

from qg_jax.keys import at_least, rule


@dataclass(frozen=True)
class DecodeSettings:
    beam_size: int = at_least(5, 1)
    min_words: int = at_least(4, 0)
    max_words: int = at_least(40, 1)
    length_power: float = rule(1.0, lambda power: 0 <= power <= 4, "from 0 to 4")
    fit_length: bool = False
    avoid_loops: bool = False
