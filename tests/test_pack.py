"""Packing a model: 8-bit matrices, and fewer words."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qg_jax.runtime.export import SavedModel, load_model, save_model
from qg_jax.runtime.quantise import quantised, restored
from qg_jax.settings import Settings
from qg_jax.text.vocab import FIRST_WORD
from tests import toy


def saved(folder, settings):
    architecture, params, _ = toy.weights(settings)
    vectors = toy.vectors()
    vectors.pretrained[[FIRST_WORD + 2, FIRST_WORD + 15]] = False
    save_model(folder, SavedModel(Settings(model=settings), architecture, params, vectors))
    return folder


@pytest.mark.parametrize("seed", range(5))
def test_a_number_is_off_by_half_a_step_of_its_row_at_most(seed):
    random = np.random.default_rng(seed)
    matrix = np.float32(random.normal(size=(9, 40)) * 10.0 ** random.integers(-6, 6, (9, 1)))
    matrix[0] = 0
    tensors = {"matrix": matrix, "bias": matrix[1], "marks": matrix > 0}
    stored = quantised(tensors)
    back = restored(stored)
    assert stored["matrix"].dtype == np.int8 and back.keys() == tensors.keys()
    assert (abs(back["matrix"] - matrix) <= abs(matrix).max(1, keepdims=True) / 253.9).all()
    for name in ("bias", "marks"):
        assert_array_equal(back[name], tensors[name])


def test_pack_keeps_the_outputs_and_the_first_words_with_a_vector(cli, tmp_path):
    whole, small = saved(tmp_path / "whole", toy.FAST), tmp_path / "small"
    status, out, _ = cli("pack", "--model", whole, "--words=17", "--output", small)
    assert status == 0 and json.loads(out)["words"] == 17
    before, after = load_model(whole), load_model(small)
    kept = [*range(15), 16, 17]
    assert after.architecture.vocabulary.words == tuple(f"w{i}" for i in kept)
    rows = [*range(FIRST_WORD), *(FIRST_WORD + i for i in kept)]
    assert_allclose(after.vectors.table, before.vectors.table[rows], atol=0.02)
    for name, array in before.params.items():
        assert_allclose(after.params[name], array, atol=0.01)
    assert "exists" in cli("pack", "--model", whole, "--output", small)[2]


@pytest.mark.parametrize(
    ("settings", "message"), [(toy.FAST, "at least the 14"), (toy.SETTINGS.model, "output_words")]
)
def test_words_that_the_model_generates_are_never_dropped(cli, tmp_path, settings, message):
    whole = saved(tmp_path / "whole", settings)
    status, _, error = cli("pack", "--model", whole, "--words=5", "--output", tmp_path / "small")
    assert status == 2 and message in error and not (tmp_path / "small").exists()
