"""G2S_sta+BERT+RL, the paper's best model: `sta_rl` with BERT-large, fine-tuned."""

from ml_collections import ConfigDict

from qg_jax.config import load


def get_config() -> ConfigDict:
    config = load("sta_rl")
    config.model.bert = "tuned"
    return config
