"""The weights that take a head's features to logits: the word table itself, or trained ones."""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Int

from qg_jax.kernels.softmax import OutputLayer
from qg_jax.kernels.tied_softmax import TiedLayer
from qg_jax.kernels.trained_softmax import TrainedLayer
from qg_jax.models.layers.embeddings import WordEmbedding
from qg_jax.numerics import IMPOSSIBLE, padded
from qg_jax.text.vocab import END, FIRST_WORD, Vocabulary

# The stored formats keep these weights with the word embedding's.
STORED_NAMES = {
    "head.output.table": "words.table",
    "head.output.kernel": "words.output_kernel",
    "head.output.bias": "words.output_bias",
}


class TiedProjection(nnx.Module):
    """The paper's: a word's logit is the product of the features with its frozen vector."""

    def __init__(self, words: WordEmbedding) -> None:
        self.table, self.size = words.table, words.vocab_size

    def layer(self) -> OutputLayer:
        return TiedLayer(self.table.get_value(), self.size)

    def resize(self, old_ids: Int[np.ndarray, "outputs"]) -> None:
        """It has no weights but the word table, which brings the new words' vectors."""
        self.size = len(old_ids)


class TrainedProjection(nnx.Module):
    def __init__(self, features: int, size: int, placeholders: int, rngs: nnx.Rngs) -> None:
        self.size, self.placeholders = size, placeholders
        self.kernel = nnx.Param(0.02 * jax.random.normal(rngs.params(), (padded(size), features)))
        self.bias = nnx.Param(jnp.zeros(padded(size)))

    def layer(self) -> OutputLayer:
        ids = np.arange(len(self.bias))
        bias = jnp.where((ids >= END) & (ids < self.size), self.bias.get_value(), IMPOSSIBLE)
        return TrainedLayer(self.kernel.get_value(), bias, self.size, self.placeholders)

    def resize(self, old_ids: Int[np.ndarray, "outputs"]) -> None:
        """A new word starts as a rare one: with the mean word's weights and the lowest bias."""
        if np.array_equal(old_ids, range(self.size)):
            return
        words = slice(FIRST_WORD + self.placeholders, self.size)
        self.size = len(old_ids)
        rows = np.pad(old_ids, (0, padded(self.size) - self.size), constant_values=-1)
        kernel, bias = np.asarray(self.kernel.get_value()), np.asarray(self.bias.get_value())
        self.kernel = nnx.Param(np.vstack([kernel, kernel[words].mean(axis=0)])[rows])
        self.bias = nnx.Param(np.append(bias, bias[words].min())[rows])


class Projection(Protocol):
    def layer(self) -> OutputLayer: ...

    def resize(self, old_ids: Int[np.ndarray, "outputs"]) -> None: ...


def projection_for(
    vocabulary: Vocabulary, words: WordEmbedding, features: int, rngs: nnx.Rngs
) -> Projection:
    """`features` is the width that a trained one reads. A tied one reads the word vectors'."""
    if not vocabulary.outputs:
        return TiedProjection(words)
    return TrainedProjection(features, vocabulary.output_size, vocabulary.placeholders, rngs)
