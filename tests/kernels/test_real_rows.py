"""The product that skips rows, against NumPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from qg_jax.kernels.real_rows import project_real
from qg_jax.runtime import tuning


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 5), "float32"), ((16, 5), "float32"), ((7, 41), "float32"), ((16, 5), "bfloat16")],
)
def test_real_rows_and_both_gradients_for_any_share_of_them(platform, shape, dtype):
    random = np.random.default_rng(0)
    # Small whole numbers, which bfloat16 holds exactly, as it does their sums.
    x, matrix, d = (
        random.integers(-2, 3, size).astype(np.float32)
        for size in ((*shape, 6), (9, 6), (*shape, 9))
    )

    @jax.jit
    def found(real):
        def kept(x, matrix):
            return jnp.where(real[..., None], project_real(x, matrix.astype(dtype), real), 0)

        value, pull = jax.vjp(kept, x, matrix)
        return value, *pull(d)

    for share in np.linspace(0, 1, 11):
        real = random.random(shape) < share
        with tuning.forced(tuning.PLATFORMS[platform]):
            value, d_x, d_matrix = found(real)
        mask = real[..., None]
        assert_allclose(value, mask * (x @ matrix.T))
        assert_allclose(d_x, mask * (d @ matrix))
        assert_allclose(d_matrix, np.einsum("abo,abi->oi", mask * d, x))
