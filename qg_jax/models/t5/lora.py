"""LoRA (Hu et al. 2022): a frozen matrix gains the product of two thin ones, which are trained."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from qg_jax.kernels.products import project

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
