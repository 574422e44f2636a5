"""The plain head: a softmax over the output layer, which copies nothing."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from qg_jax.interfaces import Choices, Readout
from qg_jax.kernels import softmax
from qg_jax.models.heads.projection import Projection
from qg_jax.numerics import IMPOSSIBLE
from qg_jax.text.vocab import END


class SoftmaxHead(nnx.Module):
    """It never chooses a placeholder. A model that has those needs the pointer's head."""

    def __init__(self, output: Projection) -> None:
        self.output = output

    def loss(
        self,
        readout: Readout,
        source: Int[Array, "batch source"],
        targets: Int[Array, "batch slot time"],
        real: Bool[Array, "batch slot time"],
        weights: Float[Array, "batch slot"],
    ) -> tuple[Float[Array, ""], Float[Array, "batch slot time"]]:
        tokens = softmax.Tokens(targets.ravel(), real.ravel(), (weights[..., None] * real).ravel())
        total, log_probs = self.output.layer().cross_entropy(
            readout.features.reshape(targets.size, -1), jnp.full(targets.size, IMPOSSIBLE), tokens
        )
        return total, lax.stop_gradient(jnp.where(real, log_probs.reshape(targets.shape), 0))

    def choices(
        self,
        readout: Readout,
        source: Int[Array, "batch source"],
        active: Bool[Array, "batch slot"],
        count: int,
        uniform: Float[Array, "batch slot"] | None,
    ) -> Choices:
        layer = self.output.layer()

        def choose(rows: tuple[Array, Array | None]) -> Choices:
            features, uniform = rows
            end = jnp.full((len(features), 1), END)
            best, drawn, log_probs = softmax.summarise(layer, features, end, count, uniform)
            return Choices(best, log_probs[:, :-2], log_probs[:, -1], drawn, log_probs[:, -2])

        return softmax.for_active(layer, choose, (readout.features, uniform), active)

    def argmax(self, readout: Readout, source: Int[Array, "batch source"]) -> Int[Array, "batch 1"]:
        return softmax.likeliest(self.output.layer(), readout.features[:, 0], source)[0][:, None]

    def resize(self, old_ids: Int[np.ndarray, "outputs"]) -> None:
        self.output.resize(old_ids)
