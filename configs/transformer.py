"""A row of the Transformer poster's Table 2, as in --config=configs/transformer.py:ph_copy."""

from ml_collections import ConfigDict

from qg_jax.config import defaults
from qg_jax.tables import TRANSFORMERS, row_of


def get_config(name: str = "base") -> ConfigDict:
    config = defaults()
    config.data.split = "du"
    config.protocol = "grouped"
    config.model.family = "transformer"
    config.model.hidden_size = 256
    config.model.features = False
    config.model.output_words = 30_000
    config.model.word_dropout = 0.1
    config.xent.warmup_steps = 200
    config.xent.forcing = config.xent.forcing_decay = 1.0
    config.xent.coverage_weight = 0.0
    config.xent.halve_after = 1
    config.xent.stop_after = 3
    config.update_from_flattened_dict(row_of(TRANSFORMERS, name).changes(0))
    return config
