"""flan-t5-base, tuned by LoRA of rank 8 on every linear layer but the output."""

from ml_collections import ConfigDict

from qg_jax.config import NO_STEP_LIMIT, defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.batch_size = 16
    config.buckets = 4
    config.model.family = "t5"
    config.model.block_dropout = 0.0  # It sees no example twice.

    config.xent.max_steps = 2000
    config.xent.learning_rate = 2e-3
    config.xent.warmup_steps = 30
    config.xent.eval_every = 2000
    config.xent.forcing = config.xent.forcing_decay = 1.0
    config.xent.coverage_weight = 0.0

    config.scst.learning_rate = 1e-4
    config.scst.samples = 4
    config.scst.baseline = "samples"
    config.scst.wmd_weight = 0.0

    for stage in (config.xent, config.scst):
        stage.clip_norm = 1.0
        stage.decay_share = 1.0
        stage.halve_after = stage.stop_after = NO_STEP_LIMIT  # The decay does their job.

    config.data.max_question_words = 48  # In pieces.
    config.decode.avoid_loops = True
    return config
