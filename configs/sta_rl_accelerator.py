"""`sta_rl` with larger batches, to fill a GPU or TPU. Its scores have not been measured."""

from ml_collections import ConfigDict

from qg_jax.config import load


def get_config() -> ConfigDict:
    config = load("sta_rl")
    config.batch_size = 256
    config.buckets = 4  # Padding costs an accelerator less than compiling does.
    return config
