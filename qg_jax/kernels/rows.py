"""Applies a function to the rows that need it, and to no others where that saves time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from qg_jax.runtime import tuning

_FEWEST_TO_HALVE = 40  # With fewer rows, the second loop's products would be too thin.
_STRAGGLERS, _FEWEST_STRAGGLERS = 4, 4  # One row in so many, and the fewest that get a loop.
_PREFIXES = 32, 64, 112  # Of a search's cache. Each is compiled, and is copied when it is used.
# Each block size, largest first, with the fewest rows that are worth it. The last takes any.
BlockSizes = Sequence[tuple[int, int]]


class Shared(NamedTuple):
    """A part of a tree of rows that belongs to all of them, such as a weight."""

    value: Any


def take_rows(rows: Any, some: Int[Array, "some"]) -> Any:
    def is_shared(part: Any) -> bool:
        return isinstance(part, Shared)

    return jax.tree.map(lambda x: x if is_shared(x) else x[some], rows, is_leaf=is_shared)


def map_by_length(
    function: Callable[[Any, Array], Any], rows: Any, lengths: Int[Array, "rows"]
) -> Any:
    """`function(rows, lengths.max())`, for a loop over time that treats each row on its own.

    On a CPU, the shorter half of many rows gets a loop of its own, which ends early.
    """
    if not tuning.current().skips_padding or len(lengths) < _FEWEST_TO_HALVE:
        return function(rows, lengths.max())
    order = jnp.argsort(lengths)
    halves = [
        function(take_rows(rows, half), lengths[half].max())
        for half in jnp.split(order, [len(order) // 2])
    ]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[jnp.argsort(order)], *halves)


def stragglers(rows: int) -> int:
    """How many of a search's rows are worth a loop of their own, once the others have ended."""
    few = rows // _STRAGGLERS
    return few if tuning.current().skips_padding and few >= _FEWEST_STRAGGLERS else 0


def over_prefix(function: Callable[[int], Any], count: Int[Array, ""], length: int) -> Any:
    """`function(n)`, for some n from `count` to `length`. A CPU takes a small one."""
    sizes = [n for n in _PREFIXES if tuning.current().skips_padding and 4 * n <= 3 * length]
    branches = [functools.partial(function, n) for n in (*sizes, length)]
    return lax.switch((count > np.array(sizes)).sum(), branches)


def map_active(
    function: Callable[[Any], Any], rows: Any, active: Bool[Array, "rows"], sizes: BlockSizes
) -> Any:
    """`function(rows)`, which means nothing for the rows that are not active."""
    if tuning.current().skips_padding:
        return map_in_blocks(function, rows, active, sizes)
    return function(rows)


def map_in_blocks(
    function: Callable[[Any], Any], rows: Any, active: Bool[Array, "rows"], sizes: BlockSizes
) -> Any:
    """`function(rows)` for the active rows, and zeros for the others. Not differentiable.

    It packs the active rows into blocks, and runs only as many blocks as that takes.
    """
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
