"""Both of the paper's stages in about two minutes: the bundled model, on the built-in corpus."""

from ml_collections import ConfigDict

from qg_jax.config import load


def get_config() -> ConfigDict:
    config = load("finetune")
    config.buckets = 1  # Each further shape would take longer to compile than it saves.
    config.decode.max_words = 20
    config.xent.max_steps = 50  # Two epochs. More fit the few questions too closely.

    config.scst = load("fast").scst
    config.scst.bleu = "sentence"  # The linear form's cost of a word is fitted to SQuAD.
    config.scst.wmd_weight = 0.1
    config.scst.learning_rate = 3e-4
    config.scst.max_steps = 75
    config.scst.warmup_steps = 5
    config.scst.eval_every = 25
    return config
