"""Rewards a batch's rollouts on the host, with all its cores.

The work is nearly all Python's, around a solver call of microseconds, so threads would only queue
for the interpreter's lock. It takes processes.
"""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack

import numpy as np
from jaxtyping import Int

from qg_jax.data.vectors import WordVectors
from qg_jax.interfaces import Batch
from qg_jax.objectives.rewards.host import Pair, Reward
from qg_jax.objectives.scst import Experience
from qg_jax.runtime.workers import cores, worker_pool
from qg_jax.text.vocab import FIRST_WORD, without_end

_FEWEST_PAIRS = 10  # For a process, or sending them would take as long as judging them.


class RewardPool:
    def __init__(self, reward: Reward, *terms: Callable[[Batch, np.ndarray], np.ndarray]) -> None:
        self._reward, self._terms, self._held = reward, terms, ExitStack()
        self._pool: Executor | None = None

    def __call__(self, batch: Batch, tokens: Int[np.ndarray, "batch slot time"]) -> Experience:
        """Slot 0 holds the greedy question."""
        rows, pairs = np.flatnonzero(batch.weight), list[Pair]()
        for row in rows:
            reference = without_end(batch.target[row].tolist())
            pairs += [(without_end(slot), reference) for slot in tokens[row].tolist()]
        rewards = np.zeros(tokens.shape[:2], np.float32)
        rewards[rows] = self._rewards(pairs).reshape(len(rows), tokens.shape[1])
        for term in self._terms:
            rewards += term(batch, tokens)
        return Experience(tokens[:, 1:], rewards[:, 1:], rewards[:, 0])

    def close(self) -> None:
        self._held.close()
        self._pool = None

    def _rewards(self, pairs: list[Pair]) -> np.ndarray:
        shares = min(cores(), len(pairs) // _FEWEST_PAIRS) if self._reward.wmd_weight else 1
        if shares > 1:
            self._pool = self._pool or self._held.enter_context(worker_pool(cores() - 1))
            try:
                return self._spread(self._pool, pairs, shares)
            except BrokenExecutor:  # Ctrl-C and SIGTERM end the workers, but the step must finish.
                self.close()
        return np.array(self._reward.of_all(pairs))

    def _spread(self, pool: Executor, pairs: list[Pair], shares: int) -> np.ndarray:
        others = [
            pool.submit(Reward.of_all, *_portable(self._reward, pairs[n::shares]))
            for n in range(1, shares)
        ]
        rewards = np.zeros(len(pairs))
        rewards[::shares] = self._reward.of_all(pairs[::shares])
        for n, other in enumerate(others, 1):
            rewards[n::shares] = other.result()
        return rewards


def _portable(reward: Reward, pairs: Sequence[Pair]) -> tuple[Reward, list[Pair]]:
    """With only the vectors that the pairs use, so that no worker holds the whole table.

    The new ids keep their order, and the control tokens theirs, so the rewards are the same.
    """
    used = sorted({*range(FIRST_WORD), *(i for pair in pairs for ids in pair for i in ids)})
    new = {old: i for i, old in enumerate(used)}
    table, pretrained = reward.vectors
    known = [i for i in used if i < len(pretrained)]  # Copy ids stay past the end.
    renumbered: list[Pair] = [([new[i] for i in a], [new[i] for i in b]) for a, b in pairs]
    vectors = WordVectors(table[known], pretrained[known])
    return dataclasses.replace(reward, vectors=vectors), renumbered
