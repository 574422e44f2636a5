"""The slot for a pretrained contextual embedding, which any model family can fill."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from qg_jax.interfaces import Batch
from qg_jax.layers.bert import Bert
from qg_jax.layers.elmo import Elmo
from qg_jax.layers.embeddings import Frozen
from qg_jax.pretrained.network import Network
from qg_jax.settings import ModelSettings

# What the names of the pretrained weights start with, in a model whose slot is `contextual`.
PRETRAINED = "contextual.network.weights."


class ContextualEmbedding(nnx.Module):
    """An empty slot gives vectors of width 0."""

    def __init__(self, settings: ModelSettings, network: Network | None) -> None:
        self.kind, self.size = "elmo" if settings.elmo else settings.bert, 0
        if network is not None and self.kind == "cached":
            self.size = len(network.weights["scale"])
        elif network is not None:
            variable = nnx.Param if self.kind == "tuned" else Frozen
            self.network = Elmo(network) if settings.elmo else Bert(network, variable)
            self.size = self.network.width
            self.layer_logits = nnx.Param(jnp.zeros(self.network.layers))
        if settings.elmo:
            self.gamma = nnx.Param(jnp.ones(1))

    def __call__(
        self, batch: Batch
    ) -> tuple[Float[Array, "batch source size"], Float[Array, "batch answer size"]]:
        (rows, source), answer = batch.source.shape, batch.answer.shape[1]
        if not self.size:
            words = jnp.zeros((rows, source + answer, 0))
        elif self.kind == "cached":
            words = batch.contextual.astype(jnp.float32)
        else:
            mix = jax.nn.softmax(self.layer_logits[...])
            mix *= self.gamma[...] if self.kind == "elmo" else 1
            words = self.network(batch.contextual, mix, source + answer)
        return words[:, :source], words[:, source:]

    def flops(self, words: int, room: int) -> tuple[int, int]:
        """Of the layers that training moves, and of those that it does not."""
        total = self.network.flops(room or words) if self.size and self.kind != "cached" else 0
        return (total, 0) if self.kind == "tuned" else (0, total)
