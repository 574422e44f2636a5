"""On a CPU, the last rows of a real model's beam search go on alone."""

import dataclasses

import jax
import numpy as np
import pytest

from qg_jax.decoding.search import limits_for
from qg_jax.evaluation.predictor import Predictor
from qg_jax.runtime import devices, tuning
from tests import toy


@pytest.mark.parametrize("settings", [toy.SETTINGS.model, toy.FAST], ids=["paper", "fast"])
def test_they_get_the_questions_that_one_loop_gives_them(settings):
    architecture, *weights = toy.weights(settings)
    batch = toy.batch_of(toy.examples(16 * devices.count()), architecture=architecture)
    words = np.resize([2, 1, 6, 2, 2, 5, 1, 2, 2, 2, 2, 6, 1, 2, 2, 2], len(batch.weight))
    decode, found = dataclasses.replace(toy.SETTINGS.decode, avoid_loops=True), {}
    for name in ("cpu", "gpu"):
        with tuning.forced(tuning.PLATFORMS[name]):
            predictor = Predictor(architecture, decode, 3)
        found[name] = jax.device_get(predictor(*weights, batch, limits_for(batch, words, words)))
    np.testing.assert_array_equal(found["cpu"].steps, words + 1)
    np.testing.assert_array_equal(found["cpu"].tokens, found["gpu"].tokens)
    np.testing.assert_allclose(found["cpu"].log_prob, found["gpu"].log_prob, atol=1e-4)
