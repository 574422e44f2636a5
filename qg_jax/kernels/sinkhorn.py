"""Sinkhorn's iteration for optimal transport: its plain formula, and one with fewer passes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from qg_jax.numerics import IMPOSSIBLE
from qg_jax.runtime import tuning

# The entropy's weight in each iteration. Starting warm converges far sooner than starting cold.
_TEMPERATURES = np.geomspace(0.1, 0.015, 100, dtype=np.float32)
_TINY = 1e-30
# (one side's potential, the other's, cost, log of the other's mass, temperature) -> the first anew.
Balance = Callable[[Array, Array, Array, Array, Array], Array]


def plain(_: Array, other: Array, cost: Array, log_mass: Array, temperature: Array) -> Array:
    return -temperature * jax.nn.logsumexp((other - cost) / temperature + log_mass, axis=1)


def one_pass(old: Array, other: Array, cost: Array, log_mass: Array, temperature: Array) -> Array:
    """The old potential keeps the exponents near 0, so no pass has to find their maximum.

    That holds for costs up to 2, as between unit vectors.
    """
    total = jnp.exp((old[:, None] + other - cost) / temperature + log_mass).sum(axis=1)
    return old - temperature * jnp.log(jnp.maximum(total, _TINY))


def sinkhorn(
    cost: Float[Array, "n m"],
    in_a: Bool[Array, "n"],
    in_b: Bool[Array, "m"],
    balance: Balance = one_pass,
) -> Array:
    """The cost of a nearly cheapest plan that moves even mass on `in_a` to even mass on `in_b`."""
    mass_a, mass_b = (kept / jnp.maximum(kept.sum(), 1) for kept in (in_a, in_b))
    log_a, log_b = (jnp.where(m > 0, jnp.log(m), IMPOSSIBLE) for m in (mass_a, mass_b))

    def iterate(
        potentials: tuple[Array, Array], temperature: Array
    ) -> tuple[tuple[Array, Array], None]:
        f = balance(*potentials, cost, log_b, temperature)
        return (f, balance(potentials[1], f, cost.T, log_a, temperature)), None

    zeros = jnp.zeros(len(in_a)), jnp.zeros(len(in_b))
    unroll = tuning.current().decoder_unroll ** 2  # An iteration is far smaller than a step.
    (f, g), _ = lax.scan(iterate, zeros, jnp.asarray(_TEMPERATURES), unroll=unroll)
    plan = jnp.exp((f[:, None] + g - cost) / _TEMPERATURES[-1] + log_a[:, None] + log_b)
    return (plan * cost).sum()
