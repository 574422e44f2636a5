"""The output layer that is tied to the frozen word table. A CPU never stores its logits whole."""

import functools
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from qg_jax.kernels.products import moved, product
from qg_jax.kernels.rows import map_in_blocks
from qg_jax.kernels.softmax import Tokens, scan_chunks
from qg_jax.numerics import IMPOSSIBLE, padded, round_up
from qg_jax.runtime import tuning
from qg_jax.text.vocab import END

# A pass over the table costs as much as 90 more rows, so one that is a little too large is best.
_LOSS_ROWS = tuple((size, size - 63) for size in range(768, 0, -64))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TiedLayer:
    """Its bias is the matrix's last column: added apart, it would cost a pass over the logits."""

    matrix: Float[Array, "padded width"]
    size: int = field(metadata={"static": True})
    reserved: ClassVar[int] = 0

    def logits(self, features: Float[Array, "rows embed"]) -> Float[Array, "rows padded"]:
        return product(_widened(features, self), self.matrix.T, self.matrix.dtype)

    def logits_by_word(self, features: Float[Array, "rows embed"]) -> Float[Array, "padded rows"]:
        return product(self.matrix, _widened(features, self).T, self.matrix.dtype)

    def cross_entropy(
        self, features: Float[Array, "rows embed"], log_copied: Float[Array, "rows"], tokens: Tokens
    ) -> tuple[Float[Array, ""], Float[Array, "rows"]]:
        generated = _log_prob(self, features, tokens.ids, tokens.real)
        total = -(tokens.weights * jnp.logaddexp(generated, log_copied)).sum()
        return total, lax.stop_gradient(generated)


def tied_shape(words: int, embed: int) -> tuple[int, int]:
    """With room for the bias, and rows that start where tensor cores can load them."""
    return padded(words), round_up(embed + 1, 8)


def tied(table: Float[np.ndarray, "vocab embed"]) -> Float[np.ndarray, "padded width"]:
    """A TiedLayer's matrix for a word table. Its bias is 1, and rules out what is not a token."""
    matrix = np.zeros(tied_shape(*table.shape), np.float32)
    matrix[: len(table), : table.shape[1]] = table
    matrix[:, -1] = IMPOSSIBLE
    matrix[END : len(table), -1] = 1
    return matrix


def _log_prob(
    layer: TiedLayer,
    features: Float[Array, "rows embed"],
    ids: Int[Array, "rows"],
    real: Bool[Array, "rows"],
) -> Float[Array, "rows"]:
    """Of each id; IMPOSSIBLE for a copy id. Meaningless where not `real`."""
    known = jnp.minimum(ids, layer.size - 1)
    layer, features = lax.stop_gradient(layer), _widened(features, layer)
    vectors = moved(lambda table: table[known], layer.matrix)
    logit = (vectors * _rounded_like(layer.matrix, features)).sum(axis=-1)
    return jnp.where(ids == known, logit - _log_normaliser(layer, features, real), IMPOSSIBLE)


def _rounded_like(table: Array, features: Array) -> Array:
    """So that a logit computed alone equals the one inside its normaliser."""
    kind = jnp.finfo(table.dtype)
    return lax.reduce_precision(features, kind.nexp, kind.nmant)


def _widened(features: Array, layer: TiedLayer) -> Array:
    """With ones, for the spare columns and its bias."""
    spare = layer.matrix.shape[1] - features.shape[1]
    return jnp.pad(features, ((0, 0), (0, spare)), constant_values=1)


@jax.custom_vjp
def _log_normaliser(layer: TiedLayer, features: Array, real: Array) -> Array:
    return _normaliser_and_gradient(layer, features, real)[0]


def _normaliser_and_gradient(layer: TiedLayer, features: Array, real: Array) -> tuple[Array, Array]:
    if tuning.current().skips_padding:
        return map_in_blocks(functools.partial(_stream, layer), features, real, _LOSS_ROWS)
    logits = product(features, layer.matrix.T, layer.matrix.dtype)
    peak = logits.max(axis=1, keepdims=True)
    weights = jnp.exp(logits - peak)
    mass = weights.sum(axis=1, keepdims=True)
    return (peak + jnp.log(mass))[:, 0], product(weights, layer.matrix, layer.matrix.dtype) / mass


def _stream(layer: TiedLayer, features: Array) -> tuple[Array, Array]:
    """The log-sum-exp and its gradient, the expected word vector, in one pass over the table."""

    def absorb(sums: tuple[Array, Array], chunk: TiedLayer) -> tuple[tuple[Array, Array], None]:
        (peak, total), words = sums, chunk.matrix
        logits = product(features, moved(jnp.transpose, words), words.dtype)
        new_peak = jnp.maximum(peak, logits.max(axis=1, keepdims=True))
        added = product(_as_factor(jnp.exp(logits - new_peak), words), words, words.dtype)
        return (new_peak, total * jnp.exp(peak - new_peak) + added), None

    empty = jnp.full((len(features), 1), IMPOSSIBLE), jnp.zeros_like(features)
    (peak, total), _ = scan_chunks(absorb, empty, layer)
    mass = total[:, -1:]  # Every token's bias is 1, so that column has summed the weights.
    return (peak + jnp.log(mass))[:, 0], total / mass


def _as_factor(weights: Float[Array, "rows words"], table: Array) -> Array:
    """In the table's type. `astype` allows for NaN, which makes a CPU's pass a tenth slower."""
    if table.dtype != jnp.bfloat16:
        return weights
    upper_half = (lax.bitcast_convert_type(weights, jnp.uint32) + 0x8000) >> 16
    return lax.bitcast_convert_type(upper_half.astype(jnp.uint16), jnp.bfloat16)


_log_normaliser.defvjp(
    _normaliser_and_gradient, lambda expected, upstream: (None, upstream[:, None] * expected, None)
)
