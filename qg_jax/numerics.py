"""Masked and ragged array operations that keep shapes static and gradients finite."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Key

# The log of zero, where a true -inf would make a gradient NaN.
IMPOSSIBLE = -1e30
BLOCK = 64  # Words that are ranked and sampled as one, before looking inside.
_CHUNK = 1600  # Words whose logits stay in the cache between the loss's two products.
# Each block size, largest first, with the fewest rows that are worth it. The last takes any.
BlockSizes = Sequence[tuple[int, int]]


def masked_softmax(scores: Float[Array, "... n"], mask: Bool[Array, "... n"]) -> Array:
    return jax.nn.softmax(jnp.where(mask, scores, IMPOSSIBLE), axis=-1)


def layer_norm(x: Float[Array, "... n"], epsilon: float) -> Array:
    return _standardised(x.reshape(-1, x.shape[-1]), epsilon).reshape(x.shape)


def _standardise(x: Array, epsilon: float) -> tuple[Array, tuple[Array, Array]]:
    centred = x - x.mean(axis=1, keepdims=True)
    scale = lax.rsqrt((centred * centred).mean(axis=1, keepdims=True) + epsilon)
    return centred * scale, (centred * scale, scale)


def _standardise_backward(_: float, kept: tuple[Array, Array], d: Array) -> tuple[Array]:
    """In two sums. The automatic gradient takes twice as many passes."""
    y, scale = kept
    return (scale * (d - d.mean(axis=1, keepdims=True) - y * (d * y).mean(axis=1, keepdims=True)),)


_standardised = jax.custom_vjp(lambda x, epsilon: _standardise(x, epsilon)[0], nondiff_argnums=(1,))
_standardised.defvjp(_standardise, _standardise_backward)


def row_keys(key: Key[Array, ""], places: Int[Array, "batch"]) -> Key[Array, "batch"]:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, places)


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def chunks(vocab_size: int) -> int:
    return -(-vocab_size // _CHUNK)


def padded(vocab_size: int) -> int:
    """The rows of an output layer that divides into whole chunks of whole blocks."""
    return round_up(vocab_size, chunks(vocab_size) * BLOCK)


def map_active(
    function: Callable[[Any], Any], rows: Any, active: Bool[Array, "rows"], sizes: BlockSizes
) -> Any:
    """`function(rows)` for the active rows, and zeros for the others. Not differentiable.

    A CPU pays for arithmetic, so it skips the other rows. An accelerator pays for launches, so
    it takes all rows at once.
    """
    return lax.platform_dependent(
        rows,
        active,
        cpu=functools.partial(map_in_blocks, function, sizes=sizes),
        default=functools.partial(map_at_once, function),
    )


def map_at_once(function: Callable[[Any], Any], rows: Any, active: Bool[Array, "rows"]) -> Any:
    def masked(result: Array) -> Array:
        return jnp.where(jnp.expand_dims(active, range(1, result.ndim)), result, 0)

    return jax.tree.map(masked, function(rows))


def map_in_blocks(
    function: Callable[[Any], Any], rows: Any, active: Bool[Array, "rows"], sizes: BlockSizes
) -> Any:
    """Packs the active rows into blocks, and runs only as many blocks as that takes."""
    n = len(active)
    (places,) = jnp.nonzero(active, size=2 * n, fill_value=n)
    count = active.sum()

    def run_block(size: int, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        done, results = carry
        block = lax.dynamic_slice_in_dim(places, done, size)
        found = function(jax.tree.map(lambda x: x.at[block].get(mode="clip"), rows))
        results = jax.tree.map(
            lambda all_, new: all_.at[block].set(new, mode="drop"), results, found
        )
        return done + size, results

    def has(fewest: int, carry: tuple[Array, Any]) -> Array:
        return count - carry[0] >= fewest

    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(function, rows))
    carry = jnp.int32(0), zeros
    for size, fewest in sizes:
        if fewest <= n:
            body = functools.partial(run_block, min(size, n))
            carry = lax.while_loop(functools.partial(has, fewest), body, carry)
    return carry[1]
