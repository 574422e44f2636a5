"""Packing a model: 8-bit matrices, and fewer words."""

import dataclasses
import json
import string

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qg_jax.models.architecture import Architecture
from qg_jax.settings import Settings
from qg_jax.stored.model_folder import SavedModel, load_model, save_model
from qg_jax.stored.quantise import quantised, restored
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


def test_names_and_numbers_leave_the_outputs_and_every_word_keeps_its_weights(cli, tmp_path):
    words = ("a", "ida", "b", "1972", *string.ascii_lowercase[2:17], "oslo")
    vocabulary = dataclasses.replace(toy.vocabulary_of(toy.FAST), words=words)
    architecture, params = Architecture(toy.FAST, vocabulary, toy.EMBED), toy.weights(toy.FAST)[1]
    casing = {"ida": "Ida", "oslo": "Oslo"}
    whole = SavedModel(Settings(model=toy.FAST), architecture, params, toy.vectors(), casing)
    save_model(tmp_path / "whole", whole)
    _, out, _ = cli(
        "pack", "--model", tmp_path / "whole", "--copy_names", "--output", tmp_path / "b"
    )
    after = load_model(tmp_path / "b")
    new = after.architecture.vocabulary
    assert json.loads(out)["outputs_removed"] == 2 and sorted(new.words) == sorted(words)
    assert "".join(new.words[: new.outputs]) == "abcdefghijkl"
    rows = [*range(FIRST_WORD), *(FIRST_WORD + words.index(word) for word in new.words)]
    assert_allclose(after.vectors.table, whole.vectors.table[rows], atol=0.02)
    for name in ("words.output_kernel", "words.output_bias"):
        expected = params[name][rows[: new.output_size]]
        assert_allclose(after.params[name][: new.output_size], expected, atol=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [(toy.FAST, "no word to generate"), (toy.SETTINGS.model, "output_words")],
)
def test_copy_names_says_what_a_model_lacks(cli, tmp_path, settings, message):
    whole = saved(tmp_path / "whole", settings)
    status, _, error = cli("pack", "--model", whole, "--copy_names", "--output", tmp_path / "small")
    assert status == 2 and message in error and not (tmp_path / "small").exists()
