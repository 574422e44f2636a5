"""What a family's folder declares about itself."""

from typing import NamedTuple

from qg_jax.models.settings import ModelSettings


class Family(NamedTuple):
    """A class may be given as `module:name`, so that checking a config does not import JAX."""

    settings: type[ModelSettings]
    model: type | str  # A `Seq2Seq`, made from (settings, vocabulary, embed size, network, rngs).
    codec: type | str  # A `Batcher`, made from (settings, store, vocabulary, max_target, context).
    config: str = "sta"  # The shipped config that `report` describes a run against.
    table: str | None = None  # The `sweep` table that holds its paper's rows.
    additions: tuple[str, ...] = ()  # The keys that switch on parts which its paper lacks.
    reports_copies: bool = False  # Whether `report` shows how its unknown words were copied.
    # For a family that is pretrained whole, the module that has `load`, `locate` and `lexicon`.
    # Its codec gets the network in place of a context.
    checkpoint: str | None = None
