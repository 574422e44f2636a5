"""The reward of `host.py`, computed on the device: the same BLEU, and WMD by Sinkhorn."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from qg_jax.data.vectors import WordVectors
from qg_jax.kernels.sinkhorn import sinkhorn
from qg_jax.metrics.bleu import LINEAR_SCALE, ORDERS
from qg_jax.objectives.rewards.host import FARTHEST
from qg_jax.text.vocab import END, PAD, UNKNOWN


class DeviceReward(NamedTuple):
    vectors: WordVectors
    wmd_weight: float
    word_cost: float | None = None

    def __call__(
        self, questions: Int[Array, "batch slot time"], references: Int[Array, "batch length"]
    ) -> Float[Array, "batch slot"]:
        """Both hold words, then END and PAD."""

        def one(question: Array, reference: Array) -> Array:
            if self.word_cost is None:
                reward = sentence_bleu(question, reference)
            else:
                reward = linear_bleu(question, reference, self.word_cost)
            if self.wmd_weight:
                distance = word_movers_distance(self.vectors, question, reference)
                reward -= self.wmd_weight * distance / jnp.maximum(_is_word(question).sum(), 1)
            return reward

        return jax.vmap(jax.vmap(one, (0, None)))(questions, references)


def sentence_bleu(question: Int[Array, "time"], reference: Int[Array, "length"]) -> Array:
    length, wanted = _is_word(question).sum(), _is_word(reference).sum()
    product = jnp.float32(1)
    for n, matches in zip(ORDERS, _matches(question, reference), strict=True):
        product *= (matches + (n > 1)) / jnp.maximum(jnp.maximum(length - n + 1, 0) + (n > 1), 1)
    brevity = jnp.exp(jnp.minimum(0, 1 - wanted / jnp.maximum(length, 1)))
    return brevity * product ** (1 / len(ORDERS))


def linear_bleu(question: Array, reference: Array, word_cost: float) -> Array:
    gain = sum(2**i * matches for i, matches in enumerate(_matches(question, reference)))
    return LINEAR_SCALE * (gain - word_cost * _is_word(question).sum())


def _matches(question: Array, reference: Array) -> Iterator[Array]:
    """Of each order."""
    can_match = (_is_word(question) & (question != UNKNOWN))[:, None]
    words = [can_match & (question[:, None] == other) for other in (question, reference)]
    repeated, shared = words  # Whether the n-grams that start at two places are equal.
    for _ in ORDERS:
        # The k-th use of an n-gram counts if the reference has it k times.
        yield (jnp.tril(repeated, -1).sum(axis=1) < shared.sum(axis=1)).sum()
        repeated, shared = (
            same & jnp.pad(grams[1:, 1:], ((0, 1), (0, 1)))
            for same, grams in zip(words, (repeated, shared), strict=True)
        )


def word_movers_distance(vectors: WordVectors, a: Int[Array, "n"], b: Int[Array, "m"]) -> Array:
    def bag(ids: Array) -> tuple[Array, Array]:
        known = jnp.minimum(ids, len(vectors.table) - 1)
        kept = _is_word(ids) & (ids == known) & jnp.asarray(vectors.pretrained)[known]
        points = jnp.where(kept[:, None], jnp.asarray(vectors.table)[known], 1)
        return kept, points / jnp.linalg.norm(points, axis=1, keepdims=True)

    (in_a, points_a), (in_b, points_b) = bag(a), bag(b)
    # The root magnifies rounding near 0, so a word's distance to itself is set, not computed.
    cosines = jnp.matmul(points_a, points_b.T, precision=lax.Precision.HIGHEST)
    cost = jnp.where(a[:, None] == b, 0, jnp.sqrt(jnp.maximum(2 - 2 * cosines, 0)))
    return jnp.where(in_a.any() & in_b.any(), sinkhorn(cost, in_a, in_b), FARTHEST)


def _is_word(ids: Array) -> Array:
    return (ids != PAD) & (ids != END)
