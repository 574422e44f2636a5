"""Fine-tunes the bundled model: on the built-in corpus, or on your data.train."""

from ml_collections import ConfigDict

from qg_jax.config import defaults, load


def get_config() -> ConfigDict:
    config, fast = defaults(), load("fast")
    config.init_from = "bundled"
    config.data.split = "demo"
    config.batch_size = 16
    config.buckets = 4
    config.decode = fast.decode
    config.decode.fit_length = False  # A small dev set would fit it to noise.

    for key in ("forcing", "forcing_decay", "coverage_weight", "clip_norm"):
        config.xent[key] = fast.xent[key]
    config.xent.learning_rate = 3e-4
    config.xent.halve_after = 2
    config.xent.stop_after = 3
    return config
