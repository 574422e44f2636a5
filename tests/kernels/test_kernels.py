"""Each fast form against its plain formula, in values and in JAX's automatic gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qg_jax.kernels import attention, rows, scan, sinkhorn, softmax
from qg_jax.kernels.products import project, tiled
from qg_jax.numerics import padded
from qg_jax.runtime import tuning


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32) / 2


def assert_same_gradients(ours, plain, *arguments):
    def results(function):
        def loss(arguments):
            found = function(*arguments)
            return (found * normal(*found.shape)).sum()

        return jax.tree.leaves(jax.jit(jax.value_and_grad(loss))(arguments))

    for a, b in zip(results(ours), results(plain), strict=True):
        assert_allclose(a, b, atol=1e-5)


def cell(multiply, scale, h, x):
    h = jnp.tanh(multiply("own", jnp.sin(multiply("shared", h * scale) + x)))
    return h, h * x.sum(axis=-1, keepdims=True)


KERNELS = {"shared": normal(4, 5), "own": normal(3, 5, 4)}
GIVEN = scan.Recurrence(KERNELS, normal(4), normal(3, 2, 4), normal(6, 3, 2, 5))


def plain(cell, given, steps=None, reverse=False):
    step = jax.tree_util.Partial(cell, scan.multiplier(given.kernels), given.constants)
    return jax.lax.scan(step, given.state, given.inputs[:steps], reverse=reverse)[1]


@pytest.mark.parametrize(("steps", "reverse"), [(0, False), (4, False), (4, True), (6, True)])
def test_the_taped_scan_equals_a_scan_over_its_first_steps(steps, reverse):
    assert_same_gradients(
        lambda given: scan.taped(cell, given, jnp.int32(steps), reverse)[:steps],
        lambda given: plain(cell, given, steps, reverse),
        GIVEN,
    )


@pytest.mark.parametrize("steps", [0, 3, 4, 8])
def test_a_long_tape_gives_the_same_gradients_in_stretches(steps):
    """81 rows a step make stretches of 3 steps, of which the third overlaps the second."""
    given = GIVEN._replace(state=normal(3, 27, 4) / 4, inputs=normal(8, 3, 27, 5) / 4)
    assert_same_gradients(
        lambda given: scan.taped(cell, given, jnp.int32(steps))[:steps],
        lambda given: plain(cell, given, steps),
        given,
    )


@pytest.mark.parametrize(("unroll", "is_known"), [(1, False), (4, False), (4, True)])
def test_the_scan_of_states_equals_a_scan(unroll, is_known):
    states = plain(lambda *step: (cell(*step)[0], step[2]), GIVEN) if is_known else None

    def ours(given):
        return scan.states_only(cell, unroll, given, states)

    assert_same_gradients(ours, lambda given: plain(cell, given), GIVEN)
    assert_allclose(ours(GIVEN), plain(cell, GIVEN), atol=1e-6)


def test_both_ways_equals_two_scans(forms):
    def simple(multiply, _, h, x):
        return 2 * (jnp.tanh(multiply("h", h) + x),)

    def both(onward, backward):
        return jnp.stack(scan.both_ways(simple, onward, backward, jnp.int32(11)))

    def apart(onward, backward):
        return jnp.stack([plain(simple, onward), plain(simple, backward, reverse=True)])

    kernels, states, inputs = normal(2, 4, 4), normal(2, 3, 4), normal(2, 11, 3, 4)
    given = (scan.Recurrence({"h": kernels[i]}, (), states[i], inputs[i]) for i in range(2))
    assert_same_gradients(both, apart, *given)


def test_additive_scores_have_the_formulas_gradient(forms):
    def formula(keys, query, coverage, u, v):
        return jnp.tanh(keys[:, None] + query[:, :, None] + coverage[..., None] * u) @ v

    arguments = normal(3, 5, 4), normal(3, 2, 4), normal(3, 2, 5), normal(4), normal(2, 4)[1]
    assert_same_gradients(attention.additive_scores, formula, *arguments)


def test_a_tiled_kernel_gives_the_same_product():
    x, kernel = normal(2, 3, 37), normal(37, 5)
    with tuning.forced(tuning.PLATFORMS["gpu"]):
        assert tiled(kernel).shape == (64, 5)
        assert_same_gradients(lambda x, kernel: project(x, tiled(kernel)), jnp.matmul, x, kernel)


def test_sinkhorn_needs_no_maximum_even_at_the_extreme_costs():
    random = np.random.default_rng(0)
    costs = 2 * random.random((60, 41, 41), np.float32)
    costs[:20], costs[20:25], costs[25:30, 0] = 2 * (costs[:20] > 0.2), 2, 2
    kept = random.random((2, 60, 41)) < random.random((2, 60, 1))
    kept[..., 0] = True
    ours, wanted = (
        jax.jit(jax.vmap(sinkhorn.sinkhorn, (0, 0, 0, None)), static_argnums=3)(costs, *kept, form)
        for form in (sinkhorn.one_pass, sinkhorn.plain)
    )
    assert_allclose(ours, wanted, atol=1e-4)


def test_mapping_over_active_rows():
    def function(x):
        return {"sum": x.sum(axis=1), "twice": 2 * x}

    mapped = jax.jit(lambda *a: rows.map_in_blocks(function, *a, ((64, 20), (8, 5), (3, 1))))
    random = np.random.default_rng(0)
    for count in range(30):
        x, active = random.integers(1, 9, (29, 2)), random.permutation(29) < count
        found = mapped(x, active)
        assert_array_equal(found["sum"], x.sum(axis=1) * active)
        assert_array_equal(found["twice"], 2 * x * active[:, None])


def test_an_output_layers_stored_rows_are_those_of_the_released_formats():
    stored = {18: 64, 1600: 1600, 1601: 1664, 4004: 4032, 30_004: 30_400, 70_004: 70_400}
    assert {outputs: padded(outputs) for outputs in stored} == stored
    assert all(padded(outputs) % softmax.BLOCK == 0 for outputs in range(1, 9000))
