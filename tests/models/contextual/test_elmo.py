"""Our ELMo against AllenNLP's expected outputs."""

import dataclasses
import json

import h5py
import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose
from scipy.special import softmax

from qg_jax.errors import UserError
from qg_jax.models.architecture import Architecture
from qg_jax.models.contextual import elmo_loading
from qg_jax.models.contextual.elmo import Elmo
from qg_jax.stored.model_folder import SavedModel, load_model, save_model
from tests import pretrained, toy
from tests.conftest import SQUAD

FIXTURE = SQUAD.parent / "elmo"
run = jax.jit(Elmo.hidden_states)


def bound(network):
    graph, state = nnx.split(nnx.eval_shape(lambda: Elmo(network)))
    nnx.replace_by_pure_dict(state, {"weights": jax.device_put(network.weights)})
    return nnx.merge(graph, state)


@pytest.mark.skipif(not FIXTURE.is_dir(), reason="needs AllenNLP's ELMo fixture beside SQuAD")
def test_the_top_layer_equals_allennlps_with_the_state_carried_along():
    network = elmo_loading.load(str(FIXTURE / "options.json"), str(FIXTURE / "lm_weights.hdf5"))
    lists, model, states = (
        json.loads((FIXTURE / "sentences.json").read_text()),
        bound(network),
        None,
    )
    for i, sentences in enumerate(zip(*lists, strict=True)):
        texts = [sentence.split() for sentence in sentences]
        layers, states = run(
            model, elmo_loading.CharacterReader(network, False).characters(texts, 80), states
        )
        for k, words in enumerate(texts):
            with h5py.File(FIXTURE / f"lm_embeddings_{k}.hdf5") as file:
                wanted = np.hstack(list(file[str(i)]))
            assert_allclose(layers[-1, k, 1 : len(words) + 1], wanted, atol=1e-5, rtol=0)
    assert i == 9


def test_a_saved_model_mixes_the_layers_of_passage_and_answer_as_written(tmp_path):
    files = list(pretrained.write_elmo(tmp_path).values())
    settings = toy.changed(model={"elmo": True, "elmo_options": files[0], "elmo_weights": files[1]})
    first = Architecture(settings.model, toy.VOCABULARY, toy.EMBED)
    save_model(tmp_path / "model", SavedModel(settings, first, toy.by_name(first), toy.vectors()))
    (tmp_path / "weights.hdf5").unlink()
    _, architecture, params, vectors, _ = load_model(tmp_path / "model")
    model = architecture.bind(*jax.device_put((params, architecture.frozen(vectors.table))))
    rows = toy.examples(2)
    rows[0] = dataclasses.replace(
        rows[0], source=tuple(t._replace(capital=True) for t in rows[0].source)
    )
    found = jax.jit(lambda m, b: m.contextual(b))(
        model, toy.batch_of(rows, architecture=architecture)
    )
    mix = params["contextual.gamma"] * softmax(params["contextual.layer_logits"])
    words, reader = (
        [token.word.capitalize() for token in rows[0].source],
        elmo_loading.CharacterReader(first.network, True),
    )
    for ours, text in zip(found, (words, words[slice(*rows[0].answer)]), strict=True):
        layers = run(bound(first.network), reader.characters([text], len(text)))[0][:, 0, 1:-1]
        assert_allclose(ours[0, : len(text)], np.tensordot(mix, layers, 1), atol=1e-5)


def test_a_word_is_its_first_48_bytes_between_marks(tmp_path):
    reader = elmo_loading.CharacterReader(
        elmo_loading.load(*pretrained.write_elmo(tmp_path).values()), False
    )
    ids, real = reader.characters([["é", 60 * "a"]], 3)
    assert ids[0, :4, :5].tolist() == [
        [258, 256, 259, 260, 260],
        [258, 195, 169, 259, 260],
        [258, 97, 97, 97, 97],
        [258, 257, 259, 260, 260],
    ]
    assert ids[0, 2, -2:].tolist() == [97, 259] and real.tolist() == [4 * [True] + [False]]


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("options.json", (b'"dim": 6', b'"dim": 7'), r"W_0 is \(8, 24\), but .* needs \(8, 28\)"),
        ("options.json", (b"char_cnn", b"cnn"), "does not hold ELMo's options"),
        ("weights.hdf5", (b"HDF", b"XXX"), "not readable as HDF5"),
    ],
)
def test_files_that_do_not_fit_are_refused(tmp_path, name, edit, message):
    files = pretrained.write_elmo(tmp_path).values()
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(*edit))
    with pytest.raises(UserError, match=message):
        elmo_loading.load(*files)
