"""What search needs of a softmax over a large vocabulary, found without sorting it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from qg_jax.kernels.products import moved, row_major
from qg_jax.kernels.rows import map_active
from qg_jax.numerics import IMPOSSIBLE
from qg_jax.runtime import tuning
from qg_jax.text.vocab import END, FIRST_WORD

BLOCK = 64  # Words that are ranked and sampled as one. It divides every padded size.
_CHUNK = 1600  # Words. `numerics.padded` makes a size near this one divide a large layer.
_FEW_LOGITS = 4_000_000  # For so few, copying the chunks costs more than the cache saves.
_HEAVIEST = 60  # As a logarithm. Sums of such weights stay finite.
_SEARCH_ROWS = ((64, 33), (32, 1))
# Over so many words, a spare row costs enough to be worth compiling more sizes.
_MANY_WORDS, _FINER_ROWS = 20_000, ((256, 225), (128, 97), (64, 33), (32, 17), (16, 1))


class Tokens(NamedTuple):
    ids: Int[Array, "rows"]
    real: Bool[Array, "rows"]
    weights: Float[Array, "rows"]  # 0 where not real.


class OutputLayer(Protocol):
    """A map from features to logits. `tied_softmax` and `trained_softmax` hold the two kinds.

    It is a pytree, each of whose arrays has a row for each id.
    """

    @property
    def matrix(self) -> Float[Array, "padded width"]:
        """Its rows are the ids, and then some spare ones."""

    @property
    def size(self) -> int:
        """How many ids it has."""

    @property
    def reserved(self) -> int:
        """How many placeholders come before the words."""

    def logits(self, features: Float[Array, "rows embed"]) -> Float[Array, "rows padded"]: ...

    def logits_by_word(self, features: Float[Array, "rows embed"]) -> Float[Array, "padded rows"]:
        """The same, transposed."""

    def cross_entropy(
        self, features: Float[Array, "rows embed"], log_copied: Float[Array, "rows"], tokens: Tokens
    ) -> tuple[Float[Array, ""], Float[Array, "rows"]]:
        """The weighted sum of -log(P(id) + exp(log_copied)); and log P(id), without gradient."""


class Summary(NamedTuple):
    """What search needs to know of each row's softmax."""

    best: Int[Array, "rows count"]  # The likeliest words, control tokens and placeholders aside.
    drawn: Int[Array, "rows"]
    log_probs: Float[Array, "rows count+1+asked"]  # Of `best`, `drawn` and the ids asked for.


def for_active(
    layer: OutputLayer, choose: Callable[[Any], Any], slots: Any, active: Bool[Array, "batch slot"]
) -> Any:
    """A head's part in a search step, for the slots that are still open.

    `choose` takes the leaves of `slots` with their first two axes joined into rows.
    """
    rows = jax.tree.map(lambda x: lax.collapse(x, 0, 2), slots)
    sizes = _FINER_ROWS if layer.size > _MANY_WORDS else _SEARCH_ROWS
    found = map_active(choose, rows, active.ravel(), sizes)
    return jax.tree.map(lambda x: x.reshape(*active.shape, *x.shape[1:]), found)


def summarise(
    layer: OutputLayer,
    features: Float[Array, "rows embed"],
    asked: Int[Array, "rows asked"],
    count: int,
    uniform: Float[Array, "rows"] | None,
) -> Summary:
    """One product, and one pass over it that sums up each block.

    The best words lie in the blocks with the highest peaks, and inverse-CDF sampling can pick a
    block and then a word, so nothing sorts or accumulates the whole vocabulary.
    """
    rows = len(features)
    peaks, masses, logits_of = _blocks(layer, features)
    top = peaks.max(axis=1, keepdims=True)
    masses *= jnp.exp(peaks - top)
    log_normaliser = top + jnp.log(masses.sum(axis=1, keepdims=True))

    def log_probs(ids: Array) -> Array:
        known = jnp.minimum(ids, layer.size - 1)
        return jnp.where(ids == known, logits_of(known) - log_normaliser, IMPOSSIBLE)

    def words_of(chosen: Array) -> Array:
        return (chosen[..., None] * BLOCK + jnp.arange(BLOCK)).reshape(rows, -1)

    # One block more, because the first one's peak may be a control token or a placeholder.
    first = FIRST_WORD + layer.reserved
    free = peaks[:, first // BLOCK :]
    shortlist = words_of(first // BLOCK + lax.top_k(free, min(count + 1, free.shape[1]))[1])
    is_word = (shortlist >= first) & (shortlist < layer.size)
    ranked = jnp.where(is_word, log_probs(shortlist), -jnp.inf)
    places = lax.top_k(ranked, min(count, layer.size - first))[1]
    best = jnp.take_along_axis(shortlist, places, axis=1)

    drawn = best[:, 0]
    if uniform is not None:
        block, uniform = inverse_cdf(masses, uniform)
        within, _ = inverse_cdf(jax.nn.softmax(log_probs(words_of(block))), uniform)
        drawn = block * BLOCK + within
    return Summary(best, drawn, log_probs(jnp.concatenate([best, drawn[:, None], asked], axis=1)))


def likeliest(
    layer: OutputLayer, features: Float[Array, "rows embed"], asked: Int[Array, "rows asked"]
) -> tuple[Int[Array, "rows"], Float[Array, "rows"], Float[Array, "rows asked"]]:
    """The best word or END, and its probability; then those of the ids asked for."""
    found = layer.logits(features)
    ids = lax.broadcasted_iota(jnp.int32, found.shape, 1)
    is_free = (ids == END) | (ids >= FIRST_WORD + layer.reserved)
    peak, best = argmax(jnp.where(is_free, found, -jnp.inf), ids)

    def weight(x: Array) -> Array:
        """Beside the best word's, which saves a pass. Only a token that is not free weighs more."""
        return jnp.exp(jnp.minimum(x - peak[:, None], _HEAVIEST))

    mass, of_asked = (
        weight(found).sum(axis=1),
        jnp.take_along_axis(found, asked, axis=1, mode="clip"),
    )
    return best, 1 / mass, jnp.where(asked < layer.size, weight(of_asked), 0) / mass[:, None]


def argmax(scores: Float[Array, "rows n"], ids: Int[Array, "rows n"]) -> tuple[Array, Array]:
    """Each row's highest score and its id, in one reduction. A tie goes to the lower id."""

    def better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return jnp.where(wins, a[0], b[0]), jnp.where(wins, a[1], b[1])

    return lax.reduce((scores, ids), (np.float32(-np.inf), np.int32(2**31 - 1)), better, (1,))


def inverse_cdf(
    weights: Float[Array, "rows n"], uniform: Float[Array, "rows"]
) -> tuple[Int[Array, "rows"], Float[Array, "rows"]]:
    """The index that each uniform number selects, and where in that index's share it fell."""
    upper = jnp.cumsum(weights, axis=-1)
    lower = upper - weights
    point = uniform[:, None] * upper[:, -1:]
    # The last entry that starts at or before the point. Rounding cannot select a weightless one.
    starts_before = (weights > 0) & (lower <= point)
    index = jnp.where(starts_before, jnp.arange(weights.shape[-1]), -1).max(axis=-1)
    index = jnp.where(index < 0, weights.argmax(axis=-1), index)
    rest = jnp.take_along_axis((point - lower) / weights, index[:, None], axis=-1)[:, 0]
    return index, jnp.clip(rest, 0, 1)


def _blocks(layer: OutputLayer, features: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    """Each block's peak and its mass beside that peak; and a function that looks logits up."""
    rows = jnp.arange(len(features))[:, None]
    if not tuning.current().skips_padding:
        by_row = layer.logits(features)
        blocks = by_row.reshape(len(rows), -1, BLOCK)
        peaks = blocks.max(axis=2)
        return peaks, jnp.exp(blocks - peaks[..., None]).sum(axis=2), lambda ids: by_row[rows, ids]

    def of_chunk(_: None, chunk: OutputLayer) -> tuple[None, tuple[Array, Array, Array]]:
        # With few rows, this product runs up to twice as fast on a CPU as its transpose.
        blocks = chunk.logits_by_word(features).reshape(-1, BLOCK, len(rows))
        peaks = row_major(blocks.max(axis=1))  # Or XLA finds their maximum in a pass of its own.
        return None, (peaks, jnp.exp(blocks - peaks[:, None]).sum(axis=1), blocks)

    is_small = len(layer.matrix) * len(rows) <= _FEW_LOGITS
    found = (of_chunk(None, layer) if is_small else scan_chunks(of_chunk, None, layer))[1]
    peaks, masses, by_word = (x.reshape(-1, len(rows)) for x in found)
    return peaks.T, masses.T, lambda ids: by_word[ids, rows]


def scan_chunks(step: Callable[[Any, Any], Any], first: Any, layer: OutputLayer) -> Any:
    """`lax.scan` over a layer's words, so few at a time that their logits stay in a CPU's cache."""
    size = max(n for n in range(BLOCK, _CHUNK + 1, BLOCK) if len(layer.matrix) % n == 0)

    def take(carry: Any, start: Array) -> Any:
        def chunk_of(x: Array) -> Array:
            return moved(lambda x: lax.dynamic_slice_in_dim(x, start, size), x)

        return step(carry, jax.tree.map(chunk_of, layer))

    return lax.scan(take, first, jnp.arange(0, len(layer.matrix), size))
