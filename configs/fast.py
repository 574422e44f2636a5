"""The most quality for the least time."""

from ml_collections import ConfigDict

from qg_jax.config import NO_STEP_LIMIT, defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.batch_size = 64
    config.buckets = 12
    config.data.general_words = 100_000

    config.model.hidden_size = 256
    config.model.alignment = "hidden"
    config.model.answer_distance = 10
    config.model.residual = True
    config.model.hops = 2
    config.model.decoder = "dot"
    config.model.decoder_size = 384
    config.model.output_words = 4000
    config.model.output_choice = "uncopied"
    config.model.word_dropout = 0.25
    config.model.rnn_dropout = 0.25

    config.xent.max_steps = 11_000
    config.xent.learning_rate = 2.5e-3
    config.xent.forcing = config.xent.forcing_decay = 1.0
    config.xent.coverage_weight = 0.2
    config.xent.weight_decay = 0.1
    config.xent.warmup_steps = 150

    config.scst.max_steps = 600
    config.scst.learning_rate = 1e-4
    config.scst.warmup_steps = 20
    config.scst.eval_every = 150
    config.scst.samples = 4
    config.scst.baseline = "samples"
    config.scst.beam_samples = True
    config.scst.bleu = "linear"
    config.scst.wmd_weight = 0.0

    for stage in (config.xent, config.scst):
        stage.clip_norm = 1.0
        stage.decay_share = 0.7
        stage.halve_after = stage.stop_after = NO_STEP_LIMIT  # The decay does their job.

    config.decode.avoid_loops = config.decode.fit_length = True
    return config
