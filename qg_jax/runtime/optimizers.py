"""From a gradient to the direction of an update. The step applies the learning rate."""

from collections.abc import Collection, Mapping
from typing import Any

import optax

from qg_jax.settings import StageSettings


def directions(settings: StageSettings, pretrained: Collection[str]) -> Any:
    """Adam, or AdamW. Biases, tag embeddings and `pretrained` weights never decay."""

    def decaying(params: Mapping[str, Any]) -> dict[str, bool]:
        return {name: name.endswith("kernel") and name not in pretrained for name in params}

    parts = [optax.clip_by_global_norm(settings.clip_norm), optax.scale_by_adam()]
    if settings.weight_decay:
        parts.append(optax.add_decayed_weights(settings.weight_decay, decaying))
    return optax.chain(*parts)
