"""The scan of a recurrent layer: its plain formula, a form for CPUs and one for accelerators.

`lax.scan` takes each weight's gradient step by step, as many thin products and as many passes over
the weight. In both fast forms the backward loop only collects what that needs, and one large
product follows.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from qg_jax.kernels.products import product, project, tiled
from qg_jax.runtime import tuning

_ROWS_A_PRODUCT = 200  # With fewer, adding up the products would cost too much.
Kernels = dict[str, Array]  # Each is (inputs, outputs), or (batch, inputs, outputs).
Multiply = Callable[[str, Array], Array]
# (multiply, constants, state, input) -> (state, output). It uses each kernel once, by name, closes
# over no array, and has only floating-point leaves.
Cell = Callable[[Multiply, Any, Any, Any], tuple[Any, Any]]


class Recurrence(NamedTuple):
    """All that a cell reads."""

    kernels: Kernels
    constants: Any
    state: Any  # Before the first step.
    inputs: Any  # Time first.


def multiplier(kernels: Kernels) -> Multiply:
    """For calling a cell outside a scan."""
    return lambda name, x: _product(x, kernels[name])


def plain(cell: Cell, given: Recurrence, unroll: int = 1) -> Any:
    """The cell's outputs, stacked."""
    step = functools.partial(cell, multiplier(given.kernels), given.constants)
    return lax.scan(step, given.state, given.inputs, unroll=unroll)[1]


def recur(cell: Cell, given: Recurrence, steps: Int[Array, ""], states: Any = None) -> Any:
    """A decoder's outputs for the first `steps` inputs. Those after them mean nothing.

    `states`, if known, holds the state before each step.
    """
    tuned = tuning.current()
    if tuned.skips_padding:
        return taped(cell, given, steps)
    return states_only(cell, tuned.decoder_unroll, given, lax.stop_gradient(states))


def both_ways(cell: Cell, onward: Recurrence, backward: Recurrence, steps: Int[Array, ""]) -> Any:
    """An encoder's outputs in each direction. Inputs after `steps` must leave the state alone."""
    tuned = tuning.current()
    if tuned.skips_padding:
        return taped(cell, onward, steps), taped(cell, backward, steps, reverse=True)

    # One loop serves both directions, as a batch of two.
    def stacked(axis: int, *trees: Any) -> Any:
        return jax.tree.map(lambda *leaves: jnp.stack(leaves, axis), *trees)

    inputs = stacked(1, onward.inputs, jax.tree.map(lambda x: x[::-1], backward.inputs))
    kernels, constants, state = stacked(0, onward[:3], backward[:3])
    both = Recurrence(kernels, constants, state, inputs)
    outputs = states_only(cell, tuned.encoder_unroll, both, None)
    return jax.tree.map(lambda x: x[:, 0], outputs), jax.tree.map(lambda x: x[::-1, 1], outputs)


def taped(cell: Cell, given: Recurrence, steps: Int[Array, ""], reverse: bool = False) -> Any:
    """For a CPU: it ends after `steps`, and keeps each product, so that none is computed twice."""
    return _taped(cell, reverse, *given, steps)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def states_only(cell: Cell, unroll: int, given: Recurrence, states: Any) -> Any:
    """For an accelerator: the loops carry the state and its gradient, and keep nothing else.

    Once those are known, the steps are independent. So the outputs and all other gradients are
    found for all steps together, in a few large kernels.
    """
    if states is None:
        return plain(cell, given, unroll)
    return _states_forward(cell, unroll, given, states)[0]


def _states_forward(cell: Cell, unroll: int, given: Recurrence, states: Any) -> tuple[Any, Any]:
    if states is None:
        states = plain(lambda *step: (cell(*step)[0], step[2]), given, unroll)
    record = functools.partial(_recorded, cell, given.kernels, given.constants)
    outputs, (_, factors, products) = jax.vmap(record)(states, given.inputs)[1]
    return outputs, (given, states, factors, products)


def _states_backward(cell: Cell, unroll: int, kept: Any, d_outputs: Any) -> tuple[Any, None]:
    (kernels, constants, first, inputs), states, factors, products = kept
    weights = {name: tiled(x, -1) if x.ndim == 2 else x for name, x in kernels.items()}
    replay = functools.partial(_replay, cell, weights)

    def retreat(d_state: Any, now: Any) -> tuple[Any, Any]:
        state, given, known, d_output = now
        _, pull = jax.vjp(lambda state: replay(constants, state, given, known), state)
        return pull((d_state, d_output))[0], d_state

    tape, zeros = (states, inputs, products, d_outputs), jax.tree.map(jnp.zeros_like, first)
    d_first, d_after = lax.scan(retreat, zeros, tape, reverse=True, unroll=unroll)

    def all_steps(constants: Any, inputs: Any, products: Kernels) -> Any:
        return jax.vmap(replay, (None, 0, 0, 0))(constants, states, inputs, products)

    _, pull = jax.vjp(all_steps, constants, inputs, products)
    d_constants, d_inputs, d_products = pull((d_after, d_outputs))
    d_kernels = jax.tree.map(_kernel_gradient, kernels, factors, d_products)
    return Recurrence(d_kernels, d_constants, d_first, d_inputs), None


states_only.defvjp(_states_forward, _states_backward)


def _recorded(cell: Cell, kernels: Kernels, constants: Any, state: Any, now: Any) -> Any:
    """A step, with the state before it and the two sides of each product."""
    factors, products = {}, {}

    def multiply(name: str, x: Array) -> Array:
        factors[name], products[name] = x, _product(x, kernels[name])
        return products[name]

    after, output = cell(multiply, constants, state, now)
    return after, (output, (state, factors, products))


def _replay(
    cell: Cell, kernels: Kernels, constants: Any, state: Any, now: Any, known: Kernels
) -> Any:
    return cell(lambda name, x: _known(x, kernels[name], known[name]), constants, state, now)


def _kernel_gradient(kernel: Array, factors: Array, d_products: Array) -> Array:
    return jax.vjp(functools.partial(_product, factors), kernel)[1](d_products)[0]


def _forward(
    cell: Cell, reverse: bool, kernels: Kernels, constants: Any, state: Any, inputs: Any, steps: Any
) -> tuple[Any, Any]:
    # Traced once, for its shapes and for the loop.
    recorded = jax.jit(lambda state, now: _recorded(cell, kernels, constants, state, now))

    def advance(i: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        t = steps - 1 - i if reverse else i
        state, record = recorded(carry[0], _at(inputs, t))
        return state, _put(carry[1], t, record)

    length = len(jax.tree.leaves(inputs)[0])
    shapes = jax.eval_shape(recorded, state, _at(inputs, 0))[1]
    blank = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), shapes)
    outputs, tape = lax.fori_loop(0, steps, advance, (state, blank))[1]
    return outputs, (kernels, constants, inputs, steps, tape)


def _backward(cell: Cell, reverse: bool, kept: Any, d_outputs: Any) -> tuple[Any, ...]:
    kernels, constants, inputs, steps, (states, factors, products) = kept
    replay = functools.partial(_replay, cell, kernels)

    def retreat(i: Array, carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        t = i if reverse else steps - 1 - i
        _, pull = jax.vjp(replay, constants, *_at((states, inputs, products), t))
        d_constants, d_state, *d_now = pull((carry[1], _at(d_outputs, t)))
        return jax.tree.map(jnp.add, carry[0], d_constants), d_state, _put(carry[2], t, d_now)

    zeros = jax.tree.map(jnp.zeros_like, (constants, _at(states, 0), [inputs, products]))
    d_constants, d_state, (d_inputs, d_products) = lax.fori_loop(0, steps, retreat, zeros)
    d_kernels = {
        name: _over_first(steps, kernel, factors[name], d_products[name])
        for name, kernel in kernels.items()
    }
    return d_kernels, d_constants, d_state, d_inputs, None


def _over_first(steps: Array, kernel: Array, factors: Array, d_products: Array) -> Array:
    """A kernel's gradient, from only as many stretches of the tape as hold its `steps`."""
    length, rows = len(factors), math.prod(factors.shape[1:-1])
    size = -(-_ROWS_A_PRODUCT // rows)
    if kernel.ndim > 2 or size >= length:
        return _kernel_gradient(kernel, factors, d_products)

    def add(n: Array, total: Array) -> Array:
        start = jnp.minimum(n * size, length - size)  # The last stretch overlaps the one before.
        x, d = (
            lax.dynamic_slice_in_dim(tape, start, size).reshape(size * rows, -1)
            for tape in (factors, d_products)
        )
        is_new = jnp.arange(size * rows)[:, None] >= (n * size - start) * rows
        return total + product(x.T, jnp.where(is_new, d, 0), kernel.dtype)

    return lax.fori_loop(0, -(-steps // size), add, jnp.zeros(kernel.shape)).astype(kernel.dtype)


_taped = jax.custom_vjp(lambda *arguments: _forward(*arguments)[0], nondiff_argnums=(0, 1))
_taped.defvjp(_forward, _backward)


def _product(x: Array, kernel: Array) -> Array:
    if kernel.ndim == 2:
        return project(x, kernel)
    return jax.vmap(project, (-3, 0), -3)(x, kernel)


@jax.custom_vjp
def _known(x: Array, kernel: Array, product: Array) -> Array:
    """A product that is not computed again, but still passes its gradient on to `x`."""
    return product


def _known_backward(factors: tuple[Array, Array], d: Array) -> tuple[Array, None, Array]:
    x, kernel = factors
    return _product(d, kernel.mT)[..., : x.shape[-1]], None, d


_known.defvjp(lambda x, kernel, product: (product, (x, kernel)), _known_backward)


def _at(tree: Any, t: Any) -> Any:
    return jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, t, 0, False), tree)


def _put(tree: Any, t: Array, values: Any) -> Any:
    return jax.tree.map(lambda x, new: lax.dynamic_update_index_in_dim(x, new, t, 0), tree, values)
