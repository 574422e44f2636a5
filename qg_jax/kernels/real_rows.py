"""A product with a large matrix, which a CPU takes only for the rows that are real."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from qg_jax.kernels.products import product, project, row_major
from qg_jax.kernels.rows import map_in_blocks
from qg_jax.runtime import tuning

_MANY_ROWS, _LARGE_BLOCKS, _SMALL_BLOCKS = 256, ((64, 1),), ((32, 17), (16, 1))


def project_real(
    x: Float[Array, "*position inputs"],
    matrix: Float[Array, "outputs inputs"],
    real: Bool[Array, "*position"],
) -> Float[Array, "*position outputs"]:
    """`x @ matrix.T`, as float32. Finite but meaningless where not `real`."""
    if not tuning.current().skips_padding:
        return project(x, matrix.T)
    return _in_blocks(x.reshape(real.size, -1), matrix, real.ravel()).reshape(*real.shape, -1)


@jax.custom_vjp
def _in_blocks(rows: Array, matrix: Array, real: Array) -> Array:
    def multiply(block: Array) -> Array:
        # XLA repacks the right factor in every call. With the matrix on the left, a block of 16
        # rows runs nearly at full speed, and with the matrix on the right at half of it.
        columns = row_major(block.T.astype(matrix.dtype))
        return row_major(product(matrix, columns, matrix.dtype)).T

    sizes = _LARGE_BLOCKS if len(rows) > _MANY_ROWS else _SMALL_BLOCKS
    return map_in_blocks(multiply, rows, real, sizes)


def _backward(arguments: tuple[Array, Array, Array], d: Array) -> tuple[Any, ...]:
    rows, matrix, real = arguments
    pull = jax.vjp(lambda rows, matrix: project(rows, matrix.T), rows, matrix)[1]
    return *pull(jnp.where(real[:, None], d, 0)), None


_in_blocks.defvjp(lambda *arguments: (_in_blocks(*arguments), arguments), _backward)
