"""Running a job's command again: with another limit, after damage, or as a dry run."""

import json
import shutil

import numpy as np
import pytest

from qg_jax.objectives.settings import StageSettings
from qg_jax.stored.model_folder import load_model
from qg_jax.stored.workdir import Workdir
from qg_jax.training.optimizer import learning_rate_schedule
from qg_jax.training.results import damage
from tests.runs import ROOT, contents, metrics_of


def flip_a_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])


def test_a_limit_may_change_only_while_that_leaves_the_rates_so_far_as_they_were():
    random = np.random.default_rng(0)
    for share in (0, 0.3, 0.7, 1):
        old, new = limits = random.choice(np.arange(20, 60), 2, replace=False).tolist()
        a, b = (learning_rate_schedule(StageSettings(x, decay_share=share)) for x in limits)
        settings = StageSettings(new, decay_share=share)
        for steps in range(min(limits) + 1):
            if settings.decays_before(steps, min(old, new)):
                assert a(steps) != b(steps) or steps == 0
            else:
                assert [*map(a, range(steps))] == [*map(b, range(steps))]


def test_a_decay_that_has_begun_keeps_its_limit(cli, tiny, tmp_path):
    flags = *tiny, "--workdir", tmp_path, "--config.xent.decay_share=0.5"
    flags += ("--config.scst.max_steps=0",)
    assert cli(*flags, "--config.xent.max_steps=8", "--stop_after_minutes=1e-6")[0] == 0
    assert cli(*flags, "--config.xent.max_steps=4")[0] == 0  # After one step it may still change.
    before = contents(tmp_path)
    status, _, error = cli(*flags, "--config.xent.max_steps=8")
    assert status == 2 and "falls to 0 at step 4" in error and "init_from" in error
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "name",
    ["model/model.safetensors", "model/vocab.json", "predictions.jsonl", "dev_predictions.jsonl"],
)
def test_any_change_to_a_result_is_noticed(finished, name):
    assert damage(Workdir(finished)) is None
    flip_a_bit(finished / name)
    assert f"{finished / name} does not match" in damage(Workdir(finished))
    (finished / name).unlink()
    assert "is missing" in damage(Workdir(finished))
    (finished / "metrics.json").write_text("{")
    assert "metrics.json is damaged" in damage(Workdir(finished))


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_workdir_without_checksums_is_whole_until_its_model_is_cut(tmp_path, version):
    workdir = Workdir(shutil.copytree(ROOT / "tests/formats" / version / "workdir", tmp_path / "w"))
    assert damage(workdir) is None
    (workdir.model / "model.safetensors").write_bytes(b"")
    assert f"{workdir.model} is damaged" in damage(workdir)


def test_a_damaged_model_is_made_again_from_the_checkpoints(cli, tiny, original, finished):
    flip_a_bit(finished / "model" / "model.safetensors")
    sweep = "sweep", *tiny, "--table=table5", "--rows=sta_rl", "--dry_run"
    workdir = finished.rename(finished.with_name("sta_rl"))
    assert (
        json.loads(cli(*sweep, "--workdir", workdir.parent)[1])["sta_rl"]["found"] == "unfinished"
    )
    status, _, error = cli(*tiny, "--workdir", workdir)
    assert status == 0 and "made again" in error and "finished already" not in error
    whole, mended, kept = (
        (folder / "model.safetensors").read_bytes()
        for folder in (original / "model", workdir / "model", workdir / "earlier/1/model")
    )
    assert whole == mended != kept and metrics_of(workdir) == metrics_of(original)


@pytest.mark.parametrize("gone", ["", "xent", "scst-*"])
def test_a_finished_run_outlives_its_checkpoints(cli, tiny, finished, gone):
    for folder in list(finished.glob(f"checkpoints/{gone}".rstrip("/"))):
        shutil.rmtree(folder)
    before, command = contents(finished), (*tiny, "--workdir", finished)
    status, out, error = cli(*command, "--config.accumulation_steps=2")
    assert status == 0 and "finished already" in error
    assert json.loads(out)["test"] == metrics_of(finished)["test"]
    for key in ("xent.max_steps=70", "decode.beam_size=2"):
        status, _, error = cli(*command, f"--config.{key}")
        assert status == 2 and "are gone" in error and f"init_from={finished}" in error
    assert contents(finished) == before
    (finished / "metrics.json").unlink()
    assert gone == "scst-*" or "are gone" in cli(*command)[2]


def test_a_run_goes_on_with_any_key_that_its_steps_did_not_depend_on(cli, tiny, original, tmp_path):
    command = *tiny, "--workdir", (workdir := tmp_path / "run")
    assert cli(*command, "--config.scst.wmd_weight=7", "--stop_after_minutes=1e-6")[0] == 0
    files = dict(flag.removeprefix("--config.").split("=") for flag in tiny[1:])
    moved = shutil.copy(files["data.train"], tmp_path / "moved.jsonl")
    keys = "checkpoint_minutes=9", "decode.beam_size=2", "xent.stop_after=20", f"data.train={moved}"
    assert cli(*command, *(f"--config.{key}" for key in keys))[0] == 0
    narrow, wanted = metrics_of(workdir), metrics_of(original)
    assert narrow["run"]["final_weights_sha256"] == wanted["run"]["final_weights_sha256"]
    assert load_model(workdir).settings.decode.beam_size == 2

    assert cli(*command, "--config.accumulation_steps=2")[0] == 0  # With the usual beam again.
    assert metrics_of(workdir)["test"] == wanted["test"]
    assert metrics_of(workdir / "earlier" / "1") == narrow
    assert cli(*command, f"--config.data.test={files['data.dev']}")[0] == 0
    assert metrics_of(workdir)["test"] == wanted["dev"] != wanted["test"]


def test_a_run_keeps_what_auto_became(cli, tiny, finished, monkeypatch):
    monkeypatch.setenv("QG_JAX_FORMS", "gpu")
    flags = *tiny, "--config.dtype=auto", "--dry_run", "--workdir"
    for workdir, wanted in ((finished, "float32 host"), (finished / "new", "bfloat16 device")):
        found = json.loads(cli(*flags, workdir)[1])["config"]
        assert [found["dtype"], found["scst"]["reward"]] == wanted.split()


def test_an_unfinished_run_gives_its_best_checkpoint(cli, tiny, original, tmp_path, monkeypatch):
    workdir = tmp_path / "run"

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("qg_jax.training.results.finish", interrupt)
        assert cli(*tiny, "--workdir", workdir)[0] == 130
    stages = metrics_of(original)["run"]["stages"]
    stage = max(reversed(stages), key=lambda name: stages[name]["best_bleu4"])
    step, said = stages[stage]["best_step"], "has not finished. Using its best checkpoint so far"
    checkpoints = Workdir(original).checkpoints(Workdir(original).stage_folder(stage))
    wanted = checkpoints._read(step)[0]
    for name, weight in load_model(shutil.copytree(workdir, tmp_path / "moved")).params.items():
        np.testing.assert_array_equal(weight, wanted[f"params.{name}"])
    status, out, error = cli("generate", "--model", workdir, "--text=Ida left.", "--answer=Ida")
    assert status == 0 and out and f"{said}: step {step} of {stage}" in error

    keys = f"init_from={workdir}", "xent.max_steps=2", "scst.max_steps=0"
    further = *tiny, *(f"--config.{key}" for key in keys), "--workdir", tmp_path / "further"
    status, _, error = cli(*further)
    assert status == 0 and said in error
    assert cli(*tiny, "--workdir", workdir)[0] == 0 and not (workdir / "frozen").exists()
    assert "finished already" in cli(*further)[2]


def test_a_dry_run_resolves_the_config_and_fetches_and_writes_nothing(cli, tmp_path, empty_cache):
    workdir, before = tmp_path / "run", sorted(empty_cache.iterdir())
    status, out, _ = cli("--config=sta_bert_rl", "--dry_run", "--workdir", workdir)
    files = json.loads(out)["files"]
    assert status == 0 and files["data.parser"].endswith("en_core_web_sm")
    assert files["train-v1.1.json"] == files["model.bert_name"] == "fetched when needed"
    tuning = "--config=finetune", "--dry_run", "--config.seed=3", "--workdir", workdir
    config = json.loads(cli(*tuning)[1])["config"]
    assert (config["seed"], config["model"]["decoder"]) == (3, "dot")
    assert not workdir.exists() and sorted(empty_cache.iterdir()) == before


@pytest.mark.parametrize(
    "keys",
    [
        ["data.dev=/gone"],
        ["data.vectors=/gone"],
        ["data.parser=/gone"],
        ["init_from=/gone"],
        ["model.bert=tuned", "model.bert_name=/gone"],
        ["model.elmo=true", "model.elmo_weights=/gone"],
    ],
)
@pytest.mark.parametrize("command", ["train --config=sta", "sweep --config=sta --table=seeds"])
def test_a_dry_run_names_a_file_that_is_absent(cli, command, keys):
    status, _, error = cli(*command.split(), "--dry_run", *(f"--config.{key}" for key in keys))
    assert status == 2 and "/gone" in error
