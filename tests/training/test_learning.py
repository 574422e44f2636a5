"""The real training steps, on sets small enough to learn."""

import dataclasses

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from qg_jax.decoding.search import limits_for
from qg_jax.evaluation.predictor import Predictor
from qg_jax.metrics.bleu import sentence_bleu
from qg_jax.models.architecture import Architecture
from qg_jax.objectives import scst
from qg_jax.objectives.rewards.host import Reward
from qg_jax.objectives.rewards.pool import RewardPool
from qg_jax.runtime import devices
from qg_jax.text.vocab import END, without_end
from qg_jax.training.feed import Schedule
from tests import toy

SETTINGS = toy.changed(
    model={"hidden_size": 32, "word_dropout": 0.0, "rnn_dropout": 0.0}, scst={"samples": 4}
)
VECTORS = toy.vectors(embed=16)
# The only unknown word of a question is its invented name, which only copying can give.
ROWS = [
    dataclasses.replace(row, question=tuple(w for w in row.question if not w.startswith("rare")))
    for row in toy.examples(16)
]
BATCH = toy.batch_of(ROWS)
ARCHITECTURE = Architecture(SETTINGS.model, toy.VOCABULARY, 16)


def train(stage, params, steps, rate, settings=SETTINGS):
    schedule = [Schedule(step, rate, 0.75) for step in range(steps)]
    state, history = toy.trained(stage, settings, ARCHITECTURE, params, BATCH, schedule, VECTORS)
    return devices.replicate(state), history


def test_it_memorises_16_examples_and_copies_their_names():
    state, _ = train("xent", ARCHITECTURE.initial_params(0), 250, 0.01)
    frozen = devices.replicate(ARCHITECTURE.frozen(VECTORS.table))
    found = Predictor(ARCHITECTURE, SETTINGS.decode, 3)(state.params, frozen, BATCH)
    for i, row in enumerate(ROWS):
        source = [token.word for token in row.source]
        words = toy.VOCABULARY.spell(without_end(found.tokens[i, 0]), source)
        assert tuple(words) == row.question
        assert f"name{i}" in words and f"name{i}" not in toy.VOCABULARY.words


def test_scst_raises_the_reward_by_itself():
    state, _ = train("xent", ARCHITECTURE.initial_params(0), 25, 0.01)
    pure = toy.changed(SETTINGS, scst={"rl_weight": 1.0})
    _, history = train("scst", state.params, 150, 0.002, pure)
    for name in ("sample_reward", "greedy_reward"):
        rewards = [metrics[name] for metrics in history]
        assert np.mean(rewards[-10:]) > np.mean(rewards[:10]) + 0.05, name


def test_scst_on_beams_raises_the_best_beams_reward_with_either_judge():
    state, _ = train("xent", ARCHITECTURE.initial_params(0), 25, 0.01)
    keys = {"rl_weight": 1.0, "baseline": "samples", "beam_samples": True, "wmd_weight": 0.0}
    on_host, on_device = (
        train("scst", state.params, steps, 0.002, toy.changed(SETTINGS, scst=keys | judge))[1]
        for steps, judge in ((40, {}), (1, {"reward": "device"}))
    )
    assert on_host[-1]["greedy_reward"] > on_host[0]["greedy_reward"] + 0.05
    for name in ("loss", "gradient_norm", "sample_reward"):
        assert_allclose(on_device[0][name], on_host[0][name], rtol=1e-3)

    frozen = devices.replicate(ARCHITECTURE.frozen(VECTORS.table))
    beams = np.asarray(Predictor(ARCHITECTURE, SETTINGS.decode, 4)(state.params, frozen, BATCH)[0])
    rewards = [
        [sentence_bleu(without_end(x), without_end(wanted)) for x in own]
        for own, wanted in zip(beams.tolist(), BATCH.target.tolist(), strict=True)
    ]
    assert_allclose(on_host[0]["sample_reward"], np.mean(rewards), rtol=1e-4)
    assert_allclose(on_host[0]["greedy_reward"], np.mean(rewards, axis=0)[0], rtol=1e-4)


def test_the_best_beam_stands_in_for_an_unfilled_one():
    batch, decode = toy.batch_of(toy.examples()), toy.SETTINGS.decode
    roll_out, limits = scst.BeamRollouts(decode), limits_for(batch, 0, 0)  # Only END is left.
    found = jax.jit(lambda m: roll_out(m, m.encode(batch, None), batch, limits))(toy.model())
    assert found.tokens.shape[1] == 1 + decode.beam_size > 2
    assert (found.tokens[batch.weight > 0, :, 0] == END).all()


def test_an_update_is_adam_on_the_clipped_gradient():
    params = jax.device_get(ARCHITECTURE.initial_params(0))
    state, (metrics,) = train(
        "xent", params, 1, 0.01, toy.changed(SETTINGS, xent={"clip_norm": 0.1})
    )
    gradient = {name: 10 * np.asarray(moment) for name, moment in state.optimizer[1].mu.items()}
    assert metrics["gradient_norm"] > 0.2
    assert_allclose(np.sqrt(sum((g**2).sum() for g in gradient.values())), 0.1, rtol=1e-4)
    for name, g in gradient.items():
        assert_allclose(state.params[name], params[name] - 0.01 * g / (abs(g) + 1e-8), atol=1e-6)


def test_the_baseline_is_the_test_time_greedy_question():
    architecture, params, frozen = toy.weights()
    assert architecture.settings.word_dropout > 0
    batch = toy.batch_of(toy.examples())
    limits = limits_for(batch, 1, 6)

    @jax.jit
    def roll_out(model, key):
        return scst.Rollouts(key, 7, 1)(model, model.encode(batch, None), batch, limits)

    first, second = (roll_out(toy.model(), jax.random.key(seed)) for seed in (1, 2))
    greedy = Predictor(architecture, toy.SETTINGS.decode, 1)(params, frozen, batch)
    for found in (first, second):
        assert_array_equal(found.tokens[:, :1], greedy.tokens)
        assert_allclose(found.log_prob[:, :1], greedy.log_prob, rtol=1e-5)
    assert (first.tokens[:, 1] != second.tokens[:, 1]).any()


def test_judging_pairs_each_rollout_with_its_own_reference():
    batch = toy.batch_of(ROWS[:3], size=4)
    tokens = np.stack([np.roll(batch.target, 1, axis=0), batch.target], axis=1)
    experience = RewardPool(Reward(VECTORS, 0.1))(batch, tokens)
    assert_allclose(experience.rewards[:, 0], [1, 1, 1, 0], atol=1e-6)
    assert (experience.baseline[1:3] < 0.5).all()
