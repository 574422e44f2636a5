"""LoRA (Hu et al. 2022): a frozen matrix gains the product of two thin ones, which are trained."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from qg_jax.kernels.products import composed, project

_UNIFORM = jax.nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Adapter(nnx.Module):
    """For `parts` matrices side by side, such as query, key and value. Each has its own."""

    def __init__(self, inputs: int, outputs: int, parts: int, rank: int, rngs: nnx.Rngs) -> None:
        self.parts = parts
        self.down_kernel = nnx.Param(_UNIFORM(rngs.params(), (inputs, parts * rank)))
        self.up_kernel = nnx.Param(jnp.zeros((parts * rank, outputs // parts)))

    def __call__(self, x: Float[Array, "... inputs"]) -> list[Float[Array, "... part"]]:
        thin = jnp.split(project(x, self.down_kernel[...]), self.parts, axis=-1)
        return list(map(project, thin, jnp.split(self.up_kernel[...], self.parts)))


@jax.jit
def added(
    matrix: Float[Array, "outputs inputs"],
    down: Float[Array, "inputs thin"],
    up: Float[Array, "thin part"],
) -> Float[Array, "outputs inputs"]:
    """A matrix with its adapter's product added into it."""
    parts = len(matrix) // up.shape[1]
    pairs = zip(jnp.split(up, parts), jnp.split(down, parts, axis=1), strict=True)
    return matrix + jnp.concatenate([composed(up.T, down.T) for up, down in pairs])
