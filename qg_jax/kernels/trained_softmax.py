"""A trained output layer, whose loss takes three products over the real tokens only.

The loss and its gradients are found together, which needs the tokens' weights in advance. So the
probabilities are neither kept for a backward pass, nor computed again.
"""

import functools
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from qg_jax.kernels.products import product, unfused
from qg_jax.kernels.softmax import Tokens
from qg_jax.numerics import IMPOSSIBLE, round_up
from qg_jax.runtime import tuning

_FEWEST_ROWS, _GROWTH, _SIZES = 128, 1.08, 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TrainedLayer:
    matrix: Float[Array, "padded width"]
    bias: Float[Array, "padded"]
    size: int = field(metadata={"static": True})
    reserved: int = field(default=0, metadata={"static": True})

    def logits(self, features: Float[Array, "rows width"]) -> Float[Array, "rows padded"]:
        return product(unfused(features), self.matrix.T, self.matrix.dtype) + self.bias

    def logits_by_word(self, features: Float[Array, "rows width"]) -> Float[Array, "padded rows"]:
        return product(self.matrix, features.T, self.matrix.dtype) + self.bias[:, None]

    def cross_entropy(
        self, features: Float[Array, "rows width"], log_copied: Float[Array, "rows"], tokens: Tokens
    ) -> tuple[Float[Array, ""], Float[Array, "rows"]]:
        return _cross_entropy(self, features, log_copied, tokens)


@jax.custom_vjp
def _cross_entropy(
    layer: TrainedLayer,
    features: Float[Array, "rows width"],
    log_copied: Float[Array, "rows"],
    tokens: Tokens,
) -> tuple[Float[Array, ""], Float[Array, "rows"]]:
    return _forward(layer, features, log_copied, tokens)[0]


def _forward(layer: TrainedLayer, features: Array, log_copied: Array, tokens: Tokens) -> Any:
    rows = unfused(features), log_copied, tokens
    if tuning.current().skips_padding:
        d_layer, (generated, d_features) = _real_rows(layer, rows)
    else:
        d_layer, (generated, d_features) = _first_rows(layer, rows, len(features))
    total = -(tokens.weights * jnp.logaddexp(generated, log_copied)).sum()
    d_log_copied = -tokens.weights * jax.nn.sigmoid(log_copied - generated)
    return (total, generated), (d_layer, d_features, d_log_copied)


def _real_rows(layer: TrainedLayer, rows: tuple[Array, Array, Tokens]) -> Any:
    """A CPU packs the real rows to the front, and takes the smallest of a few sizes for them."""
    real = rows[2].real
    order = jnp.argsort(~real, stable=True)
    smaller = {round_up(int(len(real) / _GROWTH**n), 8) for n in range(1, _SIZES)}
    sizes = [*sorted(size for size in smaller if _FEWEST_ROWS <= size < len(real)), len(real)]
    packed = jax.tree.map(lambda x: jnp.asarray(x)[order], rows)
    branches = [functools.partial(_first_rows, layer, packed, size) for size in sizes]
    d_layer, per_row = lax.switch((real.sum() > jnp.array(sizes)).sum(), branches)
    return d_layer, tuple(x[jnp.argsort(order)] for x in per_row)


def _first_rows(layer: TrainedLayer, packed: Any, size: int) -> Any:
    features, log_copied, (ids, _, weights) = jax.tree.map(lambda x: x[:size], packed)
    matrix, bias, known = layer.matrix, layer.bias, jnp.minimum(ids, layer.size - 1)
    products = product(features, matrix.T, matrix.dtype)
    peak = products.max(axis=1) + bias.max()  # A bound will do, and saves a pass over the logits.
    masses = jnp.exp(products + bias - peak[:, None])
    mass, target_rows = masses.sum(axis=1), matrix[known].astype(jnp.float32)
    logit = (target_rows * features.astype(matrix.dtype)).sum(axis=1) + bias[known]
    generated = jnp.where(ids == known, logit - peak - jnp.log(mass), IMPOSSIBLE)

    pull = weights * jax.nn.sigmoid(generated - log_copied)  # By the softmax's share in the token.
    expected = product(masses, matrix, matrix.dtype) / mass[:, None]
    d_features = pull[:, None] * (expected - target_rows)
    d_matrix = product(masses.T, features * (pull / mass)[:, None], matrix.dtype)
    d_matrix = d_matrix.at[known].add(-pull[:, None] * features).astype(matrix.dtype)
    d_bias = ((pull / mass) @ masses).at[known].add(-pull)
    spare = len(packed[0]) - size
    per_row = jnp.pad(generated, (0, spare)), jnp.pad(d_features, ((0, spare), (0, 0)))
    return TrainedLayer(d_matrix, d_bias, layer.size, layer.reserved), per_row


def _backward(gradients: Any, upstream: tuple[Array, Array]) -> tuple[Any, ...]:
    return *jax.tree.map(lambda x: x * upstream[0].astype(x.dtype), gradients), None


_cross_entropy.defvjp(_forward, _backward)
