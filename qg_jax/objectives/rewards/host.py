"""The reward of section 2.4, on the host: sentence BLEU-4 plus a weight times the WMD score.

It works on ids. A copy id names one word of its example, so a copied unknown word matches the
reference like any other.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qg_jax.data.vectors import WordVectors
from qg_jax.metrics.bleu import linear_bleu, sentence_bleu
from qg_jax.text.vocab import UNKNOWN

FARTHEST = 2.0  # Between unit vectors.
Pair = tuple[Sequence[int], Sequence[int]]  # A question and its reference.


def word_movers_distance(vectors: WordVectors, a: Sequence[int], b: Sequence[int]) -> float:
    """Exact, on unit vectors. Words without one are dropped; with none left, it is the farthest."""
    for backend in ("PYTORCH", "TENSORFLOW", "JAX", "CUPY"):  # POT would import each it finds.
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{backend}", "1")
    import ot

    bags = []
    for ids in (a, b):
        kept = [i for i in ids if i < len(vectors.pretrained) and vectors.pretrained[i]]
        if not kept:
            return FARTHEST
        words, counts = np.unique(kept, return_counts=True)
        points = vectors.table[words].astype(np.float64)
        bags.append((counts / len(kept), points / np.linalg.norm(points, axis=1, keepdims=True)))
    (mass_a, points_a), (mass_b, points_b) = bags
    cost = np.sqrt(np.maximum(2 - 2 * points_a @ points_b.T, 0))
    return float(ot.emd2(mass_a, mass_b, cost, check_marginals=False))


@dataclass(frozen=True)
class Reward:
    vectors: WordVectors
    wmd_weight: float
    word_cost: float | None = None  # With one, the BLEU is the linear form.

    def __call__(self, question: Sequence[int], reference: Sequence[int]) -> float:
        # UNKNOWN stands for many words, so it matches nothing, itself included.
        words = [-1 if i == UNKNOWN else i for i in question]
        if self.word_cost is None:
            reward = sentence_bleu(words, reference)
        else:
            reward = linear_bleu(words, reference, self.word_cost)
        if self.wmd_weight:
            distance = word_movers_distance(self.vectors, question, reference)
            reward -= self.wmd_weight * distance / max(len(question), 1)
        return reward

    def of_all(self, pairs: Sequence[Pair]) -> list[float]:
        return [self(question, reference) for question, reference in pairs]
