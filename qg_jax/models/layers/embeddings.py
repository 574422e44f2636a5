"""The embeddings of words and of their linguistic features (section 2.2.1)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from qg_jax.interfaces import Batch
from qg_jax.kernels.products import moved
from qg_jax.kernels.tied_softmax import tied_shape
from qg_jax.text.vocab import UNKNOWN, Vocabulary

_DISTANCE_SIZE = 16


class Frozen(nnx.Variable):
    """A weight that training leaves alone."""


class WordEmbedding(nnx.Module):
    """A word's frozen vector. With a trained output layer, some ids also learn an offset to it.

    The training words that a large vocabulary lacks occur once, so never in both a source and its
    question. A model that can tell them apart by a token learns not to copy unknown words. A zero
    looks like any rare word that has no vector, and those it does learn to copy.
    """

    def __init__(
        self, vocabulary: Vocabulary, embed: int, rngs: nnx.Rngs, unknown_words: str = "token"
    ) -> None:
        self.zeroes_unknown = unknown_words == "zero"
        self.table = Frozen(jnp.zeros(tied_shape(vocabulary.size, embed)))
        self.vocab_size, self.size, self.learns = vocabulary.size, embed, bool(vocabulary.outputs)
        if self.learns:
            # Control tokens, placeholders and most pieces of words have no pretrained vector.
            learned = vocabulary.size if vocabulary.subwords else vocabulary.first_free
            self.learned = nnx.Param(0.2 * jax.random.normal(rngs.params(), (learned, self.size)))

    def __call__(self, ids: Int[Array, "..."]) -> Float[Array, "... embed"]:
        # A copy id lies past the words, where the table has only zeros, or has ended.
        if not self.zeroes_unknown:
            ids = jnp.where(ids < self.vocab_size, ids, UNKNOWN)
        rows = moved(lambda table: _rows(table, ids), self.table.get_value())
        vectors = rows[..., : self.size].astype(jnp.float32)
        return vectors + _rows(self.learned.get_value(), ids) if self.learns else vectors


def _rows(matrix: Array, ids: Int[Array, "..."]) -> Array:
    """Zeros for an id past the end, which indexing would clamp to another word."""
    return jnp.asarray(matrix).at[ids].get(mode="fill", fill_value=0)


class FeatureEmbedding(nnx.Module):
    """Case, POS, NER and the distance to the answer, joined. Switched off, they have width 0."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        tag_sizes: tuple[int, int, int] | None,
        max_distance: int,
        rngs: nnx.Rngs,
    ) -> None:
        def embed(count: int, size: int) -> nnx.Embed:
            return nnx.Embed(count, size, embedding_init=jax.nn.initializers.normal(1), rngs=rngs)

        self.has_tags, self.max_distance = tag_sizes is not None, max_distance
        self.size = sum(tag_sizes or ())
        if tag_sizes:
            case_size, pos_size, ner_size = tag_sizes
            self.case = embed(2, case_size)
            self.pos = embed(len(vocabulary.pos_tags) + 1, pos_size)
            self.ner = embed(len(vocabulary.ner_tags) + 1, ner_size)
        if max_distance:
            self.size += _DISTANCE_SIZE
            self.distance = embed(2 * max_distance + 1, _DISTANCE_SIZE)

    def __call__(self, batch: Batch) -> Float[Array, "batch source features"]:
        parts = [jnp.zeros((*batch.source.shape, 0))]
        if self.has_tags:
            parts += [self.case(batch.capitals), self.pos(batch.pos), self.ner(batch.ner)]
        if self.max_distance:
            clipped = jnp.clip(batch.answer_distance, -self.max_distance, self.max_distance)
            parts.append(self.distance(clipped + self.max_distance))
        return jnp.concatenate(parts, axis=-1)
