"""Training on one file of one's own, and from a trained model."""

import dataclasses
import io
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from qg_jax import config
from qg_jax.data.prepare import Corpus
from qg_jax.data.settings import PARTS, DataSettings
from qg_jax.data.sources import source_of
from qg_jax.data.store import Store
from qg_jax.data.vectors import WordVectors
from qg_jax.errors import UserError
from qg_jax.models.architecture import Architecture
from qg_jax.settings import Settings
from qg_jax.stored.model_folder import SavedModel, load_model, save_model
from qg_jax.text.vocab import FIRST_WORD
from qg_jax.training import warm_start
from tests import toy
from tests.runs import metrics_of

TABLE = "context,answer,question\n" + "".join(
    f"{spacing}Ida built kiln {n}.,Ida,Who {n}?\n" for n in range(40) for spacing in ("", " ")
)


def passages(data):
    return [{row.question for row in source_of(data, part).read(Counter())} for part in PARTS]


def test_dev_and_test_are_split_off_by_passage(tmp_path, empty_cache, monkeypatch):
    (path := tmp_path / "mine.csv").write_text(TABLE)
    parts = passages(DataSettings(train=str(path)))
    assert [*map(len, parts)] == [32, 4, 4] and len(set.union(*parts)) == 40
    assert [*map(len, passages(DataSettings(train=str(path), test=str(path))))] == [36, 4, 40]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TABLE.encode("utf-16"))))
    assert passages(DataSettings(train="-")) == parts
    path.write_text("\n".join(TABLE.split("\n")[:5]))
    with pytest.raises(UserError, match=r"too few distinct passages \(2\)"):
        passages(DataSettings(train=str(path)))


def test_only_the_transformer_takes_rows_without_answers(cli, tiny, tmp_path):
    (path := tmp_path / "mine.csv").write_text(TABLE.replace(",Ida,", ",,").replace("Who", "what"))
    flags = next(flag for flag in tiny if "vectors" in flag), f"--config.data.train={path}"
    status, out, _ = cli("prepare", "--config=transformer", *flags)
    assert status == 0 and json.loads(out)["train"]["examples"] == 64
    status, _, error = cli("prepare", "--config=sta", *flags)
    assert status == 2 and 'mine.csv, line 2: "answer" is empty' in error


def vectors_of(vocabulary, scale=1):
    """A word's vector follows from its spelling."""
    rows = [
        np.random.default_rng([*word.encode()]).normal(size=toy.EMBED)
        for word in ("a", "b", "c", "d", *vocabulary.words)
    ]
    return WordVectors(scale * np.float32(rows), np.arange(vocabulary.size) >= FIRST_WORD)


@pytest.mark.parametrize("model", [toy.SETTINGS.model, toy.TRANSFORMER], ids=["tied", "trained"])
def test_new_words_join_the_vocabulary_and_old_ones_keep_their_weights(model):
    architecture, params, _ = toy.weights(model)
    old = architecture.vocabulary
    start = SavedModel(Settings(model=model), architecture, params, vectors_of(old))
    asked = (*(f"new{n}" for n in range(30)), "w19", "name0")
    store = Store.build([dataclasses.replace(toy.examples()[0], question=asked)], {})
    own = store.vocabulary(100)
    corpus, weights = warm_start.extended(start, Corpus({"train": store}, own, vectors_of(own)))
    new = corpus.vocabulary
    assert sorted(new.words) == sorted({*old.words, *own.words})
    assert_array_equal(corpus.vectors.table, vectors_of(new).table)
    Architecture(model, new, toy.EMBED).check({name: x.shape for name, x in weights.items()}, "")
    for name, before in params.items():
        kept = old.output_size if "output_" in name else None
        assert_array_equal(weights[name][:kept], before[:kept])
    if old.outputs:
        assert new.words[: old.outputs] == old.words[: old.outputs]
        assert set(new.words[old.outputs : new.outputs]) == set(asked) - set(store.source(0))
    with pytest.raises(UserError, match="vectors from the same source"):
        warm_start.extended(start, Corpus({"train": store}, own, vectors_of(own, scale=2)))


def test_a_run_adopts_the_models_architecture_and_weights(cli, tiny, original, tmp_path):
    flags = [flag for flag in tiny if "model." not in flag and "vectors" not in flag]
    keys = (
        f"init_from={original}",
        "xent.max_steps=1",
        "xent.learning_rate=1e-9",
        "scst.max_steps=0",
    )
    flags += [f"--config.{key}" for key in (*keys, "model.hops=5")]
    status, out, error = cli(*flags, "--workdir", tmp_path)
    assert status == 0 and "Not used: model.hops" in error
    assert metrics_of(tmp_path)["test"] == metrics_of(original)["test"]
    before = json.loads(out)["dev_before"]
    assert before == metrics_of(tmp_path)["dev_before"] == metrics_of(original)["dev"]
    assert error.index("before training") < error.index("xent step 1") < error.index("did not help")
    assert "overwrite its own init_from" in cli(*flags, "--workdir", original)[2]


def test_a_run_outlives_the_bundled_weights_that_it_began_from(
    cli, tiny, original, tmp_path, monkeypatch
):
    old = load_model(original)
    save_model(folder := tmp_path / "bundled", old)
    flags = [flag for flag in tiny if "model." not in flag and "vectors" not in flag]
    flags += [
        f"--config.{x}" for x in (f"init_from={folder}", "xent.max_steps=3", "scst.max_steps=0")
    ]
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    assert cli(*flags, "--workdir", whole)[0] == 0
    assert cli(*flags, "--workdir", stopped, "--stop_after_minutes=1e-6")[0] == 0
    shutil.rmtree(folder)
    save_model(folder, old._replace(params={name: -x for name, x in old.params.items()}))
    assert "its starting model changed" in cli(*flags, "--workdir", stopped)[2]  # A user's own.

    monkeypatch.setattr(warm_start, "BUNDLED", folder)
    assert cli(*flags, "--workdir", stopped)[0] == cli(*flags, "--workdir", whole)[0] == 0
    ours, wanted = metrics_of(stopped), metrics_of(whole)
    assert ours["run"]["resumed_from"] and ours["dev_before"] == wanted["dev_before"]
    assert ours["run"]["final_weights_sha256"] == wanted["run"]["final_weights_sha256"]


def test_a_key_that_is_set_to_its_default_still_counts(tmp_path, caplog):
    def adopted(spec="finetune", **keys):
        return warm_start.adopted(config.resolve(spec, keys))

    assert adopted().model.word_dropout == 0.25
    model = adopted(**{"model.word_dropout": "0.4", "model.hidden_size": "300"}).model
    assert (model.word_dropout, model.rnn_dropout, model.hidden_size) == (0.4, 0.25, 256)
    assert "Not used: model.hidden_size" in caplog.text
    (path := tmp_path / "mine.py").write_text(
        "import copy\nfrom qg_jax.config import load\n"
        "def get_config():\n"
        "    config = copy.deepcopy(load('finetune'))\n"
        "    config.model.rnn_dropout = 0.3\n"
        "    return config\n"
    )
    model = adopted(str(path)).model
    assert (model.word_dropout, model.rnn_dropout) == (0.25, 0.3)


def test_default_vectors_that_are_asked_for_are_not_replaced_by_the_models(original):
    keys = {"init_from": str(original)}
    assert warm_start.adopted(config.resolve("sta", keys)).data.vectors.endswith("glove.txt")
    keys["data.vectors"] = DataSettings.vectors
    assert warm_start.adopted(config.resolve("sta", keys)).data.vectors == DataSettings.vectors
