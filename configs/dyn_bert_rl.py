"""G2S_dyn+BERT+RL: `dyn_rl` with BERT-large, fine-tuned."""

from ml_collections import ConfigDict

from qg_jax.config import load


def get_config() -> ConfigDict:
    config = load("dyn_rl")
    config.model.bert = "tuned"
    return config
