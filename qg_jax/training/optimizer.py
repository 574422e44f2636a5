"""The optimiser: the direction of an update, its learning rate, and the layout of its state."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from qg_jax.interfaces import Weights
from qg_jax.objectives.settings import StageSettings

_BLOCK = 4096  # Steps whose rates are found together, since a call to JAX takes the host too long.


def decays(name: str, pretrained: Collection[str]) -> bool:
    """Biases, tag embeddings and `pretrained` weights never do."""
    return name.endswith("kernel") and name not in pretrained


def directions(settings: StageSettings, pretrained: Collection[str]) -> Any:
    """Adam, or AdamW."""

    def decaying(params: Mapping[str, Any]) -> dict[str, bool]:
        return {name: decays(name, pretrained) for name in params}

    parts = [optax.clip_by_global_norm(settings.clip_norm), optax.scale_by_adam()]
    if settings.weight_decay:
        parts.append(optax.add_decayed_weights(settings.weight_decay, decaying))
    return optax.chain(*parts)


def learning_rate_schedule(settings: StageSettings) -> Callable[[int], float]:
    """The share of the learning rate that a step takes: a linear warm-up, and a linear decay."""
    warmup, decay = max(settings.warmup_steps, 1), max(settings.decay_share * settings.max_steps, 1)
    # The rise counts the steps taken, and the fall those that are left.
    rise, fall = optax.linear_schedule(0, 1, warmup), optax.linear_schedule(0, 1, decay)

    @functools.lru_cache(2)
    def block(number: int) -> list[float]:
        steps = number * _BLOCK + np.arange(_BLOCK)
        left = np.float32(settings.max_steps - steps)
        return (rise(steps + 1) * fall(left)).tolist()

    return lambda step: block(step // _BLOCK)[step % _BLOCK]


class FlatLayout:
    """The training state as a few long vectors, since each array costs the host time in every
    dispatch, and the update kernels of its own.

    Weights that the update treats alike share a vector, unless they have over `most` numbers. It
    has the name of the first of them, so the update needs to know nothing of this.
    """

    def __init__(
        self, shapes: Mapping[str, Any], pretrained: Collection[str], most: int | None = None
    ) -> None:
        alike = defaultdict(list)
        for name in sorted(shapes):
            is_apart = most is not None and shapes[name].size > most
            alike[decays(name, pretrained), name in pretrained, is_apart and name].append(name)
        self._members = {names[0]: names for names in alike.values()}
        self._shapes = {name: x.shape for name, x in shapes.items()}

    def join(self, tree: Any) -> Any:
        """Replaces each dict of weights, or of their gradients or moments, in `tree`."""

        def joined(weights: Weights) -> Weights:
            library = np if all(isinstance(x, np.ndarray) for x in weights.values()) else jnp
            return {
                first: library.concatenate([weights[name].ravel() for name in names])
                for first, names in self._members.items()
            }

        return _map_dicts(joined, self._shapes, tree)

    def split(self, tree: Any) -> Any:
        """The inverse."""

        def pieces(vectors: Weights) -> Weights:
            weights = {}
            for first, names in self._members.items():
                end = 0
                for name in names:
                    start, end = end, end + math.prod(self._shapes[name])
                    weights[name] = vectors[first][start:end].reshape(self._shapes[name])
            return weights

        return _map_dicts(pieces, self._members, tree)


def _map_dicts(function: Callable[[Weights], Weights], names: Mapping[str, Any], tree: Any) -> Any:
    def is_wanted(node: Any) -> bool:
        return isinstance(node, dict) and node.keys() == names.keys()

    return jax.tree.map(lambda x: function(x) if is_wanted(x) else x, tree, is_leaf=is_wanted)
