"""No step may launch more kernels on an H100 than it does now, at its config's real sizes."""

import pytest

from qg_jax import config
from qg_jax.bench.counting import count_step

# For the JAX of requirements.txt. docs/performance.md shows the same numbers.
MOST_KERNELS = {
    ("sta_rl", "xent"): 1514,
    ("sta_rl", "scst"): 3293,
    ("sta_rl", "beam"): 889,
    ("fast", "xent"): 1151,
    ("fast", "beam"): 965,
    ("transformer:ph_copy", "beam"): 1212,
}


@pytest.mark.parametrize(("name", "kind"), MOST_KERNELS)
def test_a_steps_count_of_kernels_has_not_grown(h100, name, kind):
    found, most = count_step(kind, config.resolve(name, {})), MOST_KERNELS[name, kind]
    assert 0.9 * most < found["kernels"] <= most
    assert found["open_loops"] == (kind != "xent")  # The search, or SCST's rollouts.
