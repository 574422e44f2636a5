"""The softmax over a large vocabulary, on real tokens only and never stored whole.

Search lays its logits out word-major, as `matrix @ features.T`: with few rows, that product runs up
to twice as fast on a CPU as its transpose.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from qg_jax.interfaces import OutputLayer
from qg_jax.numerics import BLOCK, IMPOSSIBLE, chunks, map_active, padded
from qg_jax.text.vocab import END, FIRST_WORD

_LOSS_ROWS = ((512, 450), (128, 70), (32, 1))
_Sums = tuple[Array, Array, Array]


class Survey(NamedTuple):
    """What search needs to know of each row's softmax."""

    best: Int[Array, "rows count"]  # The likeliest words, control tokens and placeholders aside.
    drawn: Int[Array, "rows"]
    log_probs: Float[Array, "rows count+1+asked"]  # Of `best`, `drawn` and the ids asked for.


def tied(table: Float[np.ndarray, "vocab embed"]) -> Float[np.ndarray, "padded embed+1"]:
    """An OutputLayer's matrix for a word table. Its bias only rules out what is not a token."""
    matrix = np.zeros((padded(len(table)), table.shape[1] + 1), np.float32)
    matrix[: len(table), :-1] = table
    matrix[:END, -1] = matrix[len(table) :, -1] = IMPOSSIBLE
    return matrix


def log_prob(
    layer: OutputLayer,
    features: Float[Array, "rows embed"],
    ids: Int[Array, "rows"],
    real: Bool[Array, "rows"],
) -> Float[Array, "rows"]:
    """Of each id in a frozen layer; IMPOSSIBLE for a copy id. Meaningless where not `real`."""
    known = jnp.minimum(ids, layer.size - 1)
    layer, features = lax.stop_gradient(layer), _with_one(features)
    logit = (layer.matrix[known] * _rounded_like(layer.matrix, features)).sum(axis=-1)
    return jnp.where(ids == known, logit - _log_normaliser(layer, features, real), IMPOSSIBLE)


def survey(
    layer: OutputLayer,
    features: Float[Array, "rows embed"],
    asked: Int[Array, "rows asked"],
    count: int,
    uniform: Float[Array, "rows"] | None,
) -> Survey:
    """One product, and one pass over it that sums up each block.

    The best words lie in the blocks with the highest peaks, and inverse-CDF sampling can pick a
    block and then a word, so nothing sorts or accumulates the whole vocabulary.
    """
    rows = len(features)
    if layer.bias is None:
        logits = _product(layer.matrix, _with_one(features).T, layer)
    else:
        logits = _product(layer.matrix, features.T, layer) + layer.bias[:, None]
    blocks = logits.reshape(-1, BLOCK, rows)
    peaks = blocks.max(axis=1)
    masses = jnp.exp(blocks - peaks[:, None]).sum(axis=1).T
    peaks = peaks.T
    top = peaks.max(axis=1, keepdims=True)
    masses *= jnp.exp(peaks - top)
    log_normaliser = top + jnp.log(masses.sum(axis=1, keepdims=True))

    def log_probs(ids: Array) -> Array:
        known = jnp.minimum(ids, layer.size - 1)
        own = logits[known, jnp.arange(rows)[:, None]]
        return jnp.where(ids == known, own - log_normaliser, IMPOSSIBLE)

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
    return Survey(best, drawn, log_probs(jnp.concatenate([best, drawn[:, None], asked], axis=1)))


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


def _product(a: Array, b: Array, layer: OutputLayer) -> Array:
    """The factors have the table's precision, and the sums always float32's."""
    dtype = layer.matrix.dtype
    return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


def _rounded_like(table: Array, features: Array) -> Array:
    """So that a logit computed alone equals the one inside its normaliser."""
    kind = jnp.finfo(table.dtype)
    return lax.reduce_precision(features, kind.nexp, kind.nmant)


def _with_one(features: Array) -> Array:
    return jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)


@jax.custom_vjp
def _log_normaliser(layer: OutputLayer, features: Array, real: Array) -> Array:
    return _normaliser_and_gradient(layer, features, real)[0]


def _normaliser_and_gradient(
    layer: OutputLayer, features: Array, real: Array
) -> tuple[Array, Array]:
    return map_active(functools.partial(_stream, layer), features, real, _LOSS_ROWS)


def _stream(layer: OutputLayer, features: Array) -> tuple[Array, Array]:
    """The log-sum-exp and its gradient, the expected word vector, in one pass over the table."""

    def absorb(sums: _Sums, chunk: Array) -> tuple[_Sums, None]:
        peak, mass, expected = sums
        logits = _product(features, chunk.T, layer)
        new_peak = jnp.maximum(peak, logits.max(axis=1))
        weights, fade = jnp.exp(logits - new_peak[:, None]), jnp.exp(peak - new_peak)
        expected = expected * fade[:, None] + _product(weights, chunk, layer)
        return (new_peak, mass * fade + weights.sum(axis=1), expected), None

    rows, width = features.shape
    parts = layer.matrix.reshape(chunks(layer.size), -1, width)
    empty = jnp.full(rows, IMPOSSIBLE), jnp.zeros(rows), jnp.zeros_like(features)
    (peak, mass, expected), _ = lax.scan(absorb, empty, parts)
    return peak + jnp.log(mass), expected / mass[:, None]


_log_normaliser.defvjp(
    _normaliser_and_gradient, lambda expected, upstream: (None, upstream[:, None] * expected, None)
)
