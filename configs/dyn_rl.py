"""G2S_dyn+RL: `sta_rl` with the semantics-aware dynamic graph."""

from ml_collections import ConfigDict

from qg_jax.config import load


def get_config() -> ConfigDict:
    config = load("sta_rl")
    config.model.graph = "dynamic"
    return config
