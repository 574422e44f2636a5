"""G2S_sta: the static-graph model of the paper's appendix B, trained by cross-entropy."""

from ml_collections import ConfigDict

from qg_jax.config import defaults


def get_config() -> ConfigDict:
    return defaults()
