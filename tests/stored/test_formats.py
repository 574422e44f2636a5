"""Files that each format version wrote still open, and give the same results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from qg_jax import config
from qg_jax.data.store import Store
from qg_jax.errors import UserError
from qg_jax.evaluation.predict import beam_predictions
from qg_jax.settings import to_dict
from qg_jax.stored import migrate, resume
from qg_jax.stored.model_folder import BUNDLED, load_model
from qg_jax.stored.workdir import Workdir
from qg_jax.text.vocab import FIRST_WORD
from qg_jax.training.curves import read_curves
from tests import pretrained
from tests.runs import metrics_of


@pytest.fixture
def stored(request, tmp_path):
    return shutil.copytree(
        Path(__file__).parents[1] / "formats" / request.param, tmp_path / "stored"
    )


@pytest.mark.parametrize("stored", ["v1", "v2", "v2-packed"], indirect=True)
def test_a_stored_model_asks_the_same_questions_of_stored_examples(stored):
    model = load_model(stored / "workdir")
    found = beam_predictions(model, model.settings, {"test": Store.open(stored / "examples")})
    lines = (stored / "workdir" / "predictions.jsonl").read_text().splitlines()
    assert [row._asdict() for row in found["test"]] == [json.loads(line) for line in lines]


def lay_out_inputs(stored):
    """The word vectors and the BERT that the first samples were trained with."""
    model = load_model(stored / "workdir")
    rows = zip(
        model.architecture.vocabulary.words, *(x[FIRST_WORD:] for x in model.vectors), strict=True
    )
    lines = (f"{word} {' '.join(map(str, row))}\n" for word, row, is_real in rows if is_real)
    (stored / "glove.txt").write_text("".join(lines))
    (stored / "bert").mkdir()
    pretrained.write_bert(stored / "bert")


@pytest.mark.parametrize("stored", ["v1", "v2", "v2-t5"], indirect=True)
def test_a_finished_workdir_reports_and_trains_on(cli, stored, monkeypatch):
    monkeypatch.chdir(stored)
    workdir, before = Workdir(stored / "workdir"), metrics_of(stored / "workdir")
    if not (stored / "t5").exists():
        lay_out_inputs(stored)
    status, out, error = cli("--workdir=workdir")
    assert status == 0 and "finished already" in error and json.loads(out)["test"] == before["test"]

    steps, old = workdir.settings().xent.max_steps, load_model(workdir.path)
    status, _, error = cli("--workdir=workdir", f"--config.xent.max_steps={steps + 1}")
    assert status == 0 and f"Resuming xent from step {steps}" in error
    arrays = workdir.checkpoints("xent")._read(steps + 1)[0]
    assert arrays["optimizer.1.count"] == steps + 1
    moved = [np.abs(arrays[f"params.{name}"] - x).max() for name, x in old.params.items()]
    assert 0 < max(moved) < 3 * old.settings.xent.learning_rate  # One more step of Adam.
    assert metrics_of(workdir.path / "earlier" / "1") == before
    assert json.loads(workdir.config.read_text())["format_version"] == migrate.FORMAT_VERSION
    assert load_model(workdir.path).settings.model == old.settings.model


@pytest.mark.parametrize("stored", ["v2-stopped"], indirect=True)
def test_a_stopped_run_takes_the_steps_that_its_release_would_have(cli, stored, monkeypatch):
    """Its config file has since changed, as have the defaults and the built-in corpus."""
    monkeypatch.chdir(stored)
    keys = """data.max_train_examples=64 data.max_eval_examples=6 batch_size=16 decode.max_words=12
        data.vectors=glove.txt data.vocab_size=100 model.hidden_size=6 model.hops=1
        xent.learning_rate=0.03 xent.max_steps=100 xent.eval_every=100 scst.max_steps=3"""
    command = "--config=sta_rl", "--workdir=workdir", *(f"--config.{x}" for x in keys.split())
    assert "stop_after_minutes" in cli("evaluate", "--model=workdir")[2]
    assert "is 'token' there" in cli(*command, "--config.model.unknown_words=zero")[2]
    status, _, error = cli(*command)
    assert status == 0 and "Resuming scst from step 1" in error
    assert "Keeping model.unknown_words=token" in error and "finished already" in cli(*command)[2]
    wanted = [*map(json.loads, (stored / "unbroken.jsonl").read_text().splitlines())][:3]
    found = read_curves(Workdir(stored / "workdir"), "scst-from-100")
    for name in ("nll", "greedy_reward", "weight_norm"):
        assert_allclose([*found[name].values()], [line[name] for line in wanted], rtol=1e-3)


def test_a_run_keeps_the_recipe_from_before_its_config_gained_keys(finished):
    stored = to_dict(config.resolve("fast", {"dtype": "float32", "scst.reward": "host"}))
    stored["scst"]["bleu"], stored["run"] = "sentence", {"later_keys": ["scst.bleu"]}
    del stored["decode"]["fit_length"], stored["model"]["unknown_words"]
    del stored["scst"]["beam_samples"]
    (finished / "config.json").write_text(json.dumps(stored | {"format_version": 2}))
    workdir = Workdir(finished)
    for _ in range(2):  # The second time, the workdir is in today's format.
        kept = resume.resumed(config.resolve("fast", {}), workdir)
        assert (kept.scst.bleu, kept.decode.fit_length) == ("sentence", False)
        assert kept.model.unknown_words == "token" and not kept.scst.beam_samples
        workdir.write(kept, workdir.record())


@pytest.mark.parametrize("stored", ["v2-t5"], indirect=True)
def test_a_model_is_refused_unless_each_file_is_as_it_was_written(stored, original, tmp_path):
    new = shutil.copytree(original / "model", tmp_path / "new")
    for folder in (stored / "workdir" / "model", new, shutil.copytree(BUNDLED, tmp_path / "ours")):
        for path in set(folder.iterdir()) - {folder / "config.json", folder / "NOTICE.md"}:
            data = path.read_bytes()
            path.write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
            with pytest.raises(UserError, match=f"{path.name} does not match its checksum"):
                load_model(folder)
            path.unlink()
            with pytest.raises(UserError, match=r"is missing|is neither"):
                load_model(folder)
            path.write_bytes(data.replace(b"\n", b"\r\n") if path.suffix == ".json" else data)
        assert load_model(folder).params
