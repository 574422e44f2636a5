"""Whole runs through the command line, on a tiny model."""

import json
import shutil
import struct
import subprocess
import sys

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from tensorboardX.proto.event_pb2 import Event

from qg_jax import config
from qg_jax.data.batching import Batcher
from qg_jax.data.prepare import prepare_store
from qg_jax.evaluation import length
from qg_jax.evaluation.predict import beam_predictions
from qg_jax.evaluation.predictions import read_predictions, score_predictions
from qg_jax.objectives.settings import StageSettings
from qg_jax.runtime import assets
from qg_jax.stored.checkpoints import Checkpoints, Progress
from qg_jax.stored.model_folder import load_model
from qg_jax.stored.workdir import Workdir
from qg_jax.training import stage
from qg_jax.training.step import TrainStep
from tests.runs import contents, metrics_of, steps_in


def test_a_run_leaves_predictions_that_give_its_scores(cli, original):
    metrics = metrics_of(original)
    rows = [json.loads(line) for line in (original / "predictions.jsonl").read_text().splitlines()]
    assert [row["id"] for row in rows] == [f"test-{i}" for i in range(7)]
    assert list(rows[0]) == ["id", "context", "question", "reference"]
    for flags in (["--tokenized"], []):
        _, out, _ = cli("score", "--input", original / "predictions.jsonl", *flags)
        assert json.loads(out) == metrics["test"]
    assert metrics["test"]["per_example"]["bleu1"] > 10
    run = metrics["run"]
    assert (run["devices"], run["resumed_from"], len(run["final_weights_sha256"])) == (1, [], 64)
    assert [run["stages"][name]["step"] for name in ("xent", "scst")] == [60, 6]
    assert run["stages"]["xent"]["examples"] == 15 * 30


def test_the_best_step_is_chosen_on_dev(cli, tiny, tmp_path):
    # Long enough to learn its rows. After the usual 60 steps, BLEU-4 may still be 0 everywhere.
    keys = "xent.max_steps=600", "xent.eval_every=200", "scst.max_steps=0"
    assert cli(*tiny, *(f"--config.{key}" for key in keys), "--workdir", tmp_path)[0] == 0
    dev, test = (read_predictions(tmp_path / f"{x}predictions.jsonl") for x in ("dev_", ""))
    assert not {row.reference for row in dev} & {row.reference for row in test}
    model, run = load_model(tmp_path), metrics_of(tmp_path)["run"]
    greedy = config.override(model.settings, {"decode.beam_size": "1"})
    stores = {part: prepare_store(greedy.data, part) for part in ("dev", "test")}
    scores = {
        part: score_predictions(rows)["per_example"]["bleu4"]
        for part, rows in beam_predictions(model, greedy, stores).items()
    }
    assert run["stages"][run["best"]["stage"]]["best_bleu4"] == scores["dev"] != scores["test"]
    beam = [score_predictions(rows)["per_example"]["bleu4"] for rows in (dev, test)]
    assert max(run["dev_bleu4_by_stage"].values()) == beam[0] != beam[1]


def test_tensorboard_gets_curves_and_questions(original):
    values = []
    for path in original.rglob("events.out.tfevents.*"):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            values += Event.FromString(data[12 : 12 + size]).summary.value
            data = data[size + 16 :]
    losses = [value.simple_value for value in values if value.tag == "xent/loss"]
    assert len(losses) == 60 and losses[-1] < losses[0]
    assert {"xent/dev_bleu4", "scst/zero_advantage"} <= {value.tag for value in values}
    assert any(b"reference" in b"".join(value.tensor.string_val) for value in values)
    forcing = [value.simple_value for value in values if value.tag == "xent/forcing"]
    assert forcing[:8] == pytest.approx(2 * [0.75 * 0.9999**i for i in range(4)])


def test_a_moved_model_folder_gives_the_same_questions(cli, original, tmp_path):
    model = shutil.copytree(original / "model", tmp_path / "moved")
    status, out, _ = cli("evaluate", "--model", model, "--output", tmp_path / "out.jsonl")
    assert status == 0 and json.loads(out) == metrics_of(original)["test"]
    assert (tmp_path / "out.jsonl").read_text() == (original / "predictions.jsonl").read_text()


@pytest.mark.parametrize("changed", [[], ["--config.decode.min_words=9"]])
def test_a_stopped_evaluation_resumes_unless_it_is_another(
    cli, original, tmp_path, monkeypatch, changed
):
    spelled, limit = [], [10**9]

    def spell(self, row, tokens, whole=Batcher.spell):
        if len(spelled) == limit[0]:
            raise KeyboardInterrupt
        spelled.append(row)
        return whole(self, row, tokens)

    monkeypatch.setattr(Batcher, "spell", spell)
    monkeypatch.setattr("qg_jax.evaluation.predict.search_size", lambda *_: 2)
    command = "evaluate", "--model", original, "--output", (output := tmp_path / "out.jsonl")
    scores, wanted = cli(*command, *changed)[1], output.read_text()
    output.unlink()
    limit[0] = 7 + 5
    assert cli(*command)[0] == 130 and not output.exists()
    limit[0] = 10**9
    status, out, error = cli(*command, *changed)
    assert (status, out, output.read_text()) == (0, scores, wanted)
    assert ("Resuming" in error) == (len(spelled) < 7 + 5 + 7) == (not changed)
    assert not list((assets.cache_dir() / "jobs").glob(f"{assets.fingerprint(str(output))}*"))


def test_a_finished_run_reports_again_with_no_spacy(tiny, finished):
    script = (
        "import sys; sys.modules['spacy'] = None; from qg_jax.main import main; "
        "sys.exit(main(sys.argv[1:]))"
    )
    before = contents(finished)
    command = [sys.executable, "-c", script, *tiny, f"--workdir={finished}"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["test"] == metrics_of(finished)["test"]
    assert contents(finished) == before


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.model.hops=2", "model.hops is 1 there, not 2"),
        ("--config.seed=1", "seed is 0 there"),
        ("--config.dtype=bfloat16", "dtype is 'float32' there"),
        ("--config.scst.learning_rate=1", "scst.learning_rate is 1e-05 there"),
        ("--config.decode.max_words=11", "decode.max_words is 12 there"),
        ("--config.scst.max_steps=0", "past scst.max_steps"),
        ("--config.xent.max_steps=10", "past xent.max_steps"),
        ("--config.scst.max_steps=2", "past scst.max_steps"),
    ],
)
def test_another_config_is_refused_and_changes_nothing(cli, tiny, finished, flag, message):
    before = contents(finished)
    status, _, error = cli(*tiny, "--workdir", finished, flag)
    assert status == 2 and message in error
    assert contents(finished) == before


def test_changed_data_is_refused(cli, tiny, finished, monkeypatch):
    monkeypatch.setattr("qg_jax.data.sources._digest", lambda files: "edited")
    status, _, error = cli(*tiny, "--workdir", finished)
    assert status == 2 and "a run on other data" in error


def test_a_workdir_in_use_or_of_unknown_origin_is_refused(cli, tiny, finished):
    with Workdir(finished).locked():
        assert "Another job is running" in cli(*tiny, "--workdir", finished)[2]
    assert "is a model folder" in cli(*tiny, "--workdir", finished / "model")[2]
    assert "is a file" in cli(*tiny, "--workdir", finished / "metrics.json" / "x")[2]
    (finished / "config.json").unlink()
    assert "no config.json" in cli(*tiny, "--workdir", finished)[2]


def test_stage_two_starts_from_the_best_and_a_worse_one_is_not_exported(
    cli, tiny, tmp_path, monkeypatch
):
    # SCST wins by greedy search, and loses by the beam search that is reported.
    scores = iter([5, 9, 7, 8, 12, 18.77, 18.35])
    for module in (stage, length):
        monkeypatch.setattr(
            module, "score_predictions", lambda _: {"per_example": {"bleu4": next(scores)}}
        )
    flags = "xent.eval_every=2", "xent.stop_after=2", "xent.halve_after=1", "scst.max_steps=1"
    assert cli(*tiny, "--workdir", tmp_path, *(f"--config.{flag}" for flag in flags))[0] == 0
    run = metrics_of(tmp_path)["run"]
    assert run["best"] == {"stage": "xent", "step": 4}
    assert run["dev_bleu4_by_stage"] == {"xent": 18.77, "scst": 18.35}
    assert (run["stages"]["xent"]["step"], run["stages"]["xent"]["learning_rate"]) == (8, 0.005)
    assert steps_in(tmp_path / "checkpoints" / "xent") == [4, 6, 8]

    exported = load_file(tmp_path / "model" / "model.safetensors")["pool.kernel"]
    best, last, tuned = (
        Checkpoints(tmp_path / "checkpoints" / folder)._read(step)[0]["params.pool.kernel"]
        for folder, step in (("xent", 4), ("xent", 8), ("scst-from-4", 1))
    )
    assert (exported == best).all()
    assert 0 < abs(tuned - best).max() < 1.1e-5 < abs(tuned - last).max()


def test_a_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(cli, tiny, finished, monkeypatch):
    feed = TrainStep.feed

    def poisoned(self, batch, schedule):
        scale = np.float32(3e38 if schedule[0].step == 62 else 1)
        return feed(self, batch._replace(weight=batch.weight * scale), schedule)

    monkeypatch.setattr(TrainStep, "feed", poisoned)
    before = contents(finished / "checkpoints")
    status, _, error = cli(*tiny, "--workdir", finished, "--config.xent.max_steps=70")
    assert status == 1 and "loss is not finite" in error and "at step 63 of xent" in error
    assert str(finished / "checkpoints" / "xent" / "60") in error
    assert contents(finished / "checkpoints") == before


def test_a_time_limit_stops_with_status_0_after_some_progress(cli, tiny, tmp_path):
    status, out, error = cli(*tiny, "--workdir", tmp_path, "--stop_after_minutes=1e-6")
    assert (status, out) == (0, "") and "same command again" in error
    assert steps_in(tmp_path / "checkpoints" / "xent") == [1]
    assert not (tmp_path / "metrics.json").exists()
    status, _, error = cli("evaluate", "--model", tmp_path)
    assert status == 0 and "step 1 of xent, not yet scored" in error


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("config.json", ('"hidden_size": 16', '"hidden_size": 18'), "another architecture"),
        ("config.json", ('"format_version": 3', '"format_version": 9'), "format version 9"),
        ("vocab.json", ('"words": [', '"words": ["extra",'), "vocab.json does not match"),
        ("model.safetensors", ("F32", "???"), "is damaged"),
    ],
)
def test_a_model_does_not_load_into_another_architecture(cli, finished, name, edit, message):
    path = finished / "model" / name
    path.write_bytes(path.read_bytes().replace(*(text.encode() for text in edit)))
    status, _, error = cli("evaluate", "--model", finished)
    assert status == 2 and message in error


def test_the_plateau_rule():
    progress, rates = Progress(learning_rate=8.0), []
    for progress.step, bleu4 in enumerate([0, 0, 2, 2, 1, 1, 1, 1, 1, 3, 1], 1):
        stage.note_evaluation(progress, StageSettings(), bleu4, due=True)
        rates.append(progress.learning_rate)
        assert progress.best_step > 0
    assert rates == [8, 8, 8, 8, 8, 4, 4, 4, 2, 2, 2]
    stage.note_evaluation(progress, StageSettings(), 0, due=False)
    assert (progress.best_step, progress.stale) == (10, 1)


def test_the_end_of_a_decay_is_its_best_step():
    progress, settings, best = Progress(1.0), StageSettings(max_steps=3, decay_share=0.5), []
    for progress.step, bleu4 in enumerate([5, 4, 3], 1):
        stage.note_evaluation(progress, settings, bleu4, due=True)
        best.append(progress.best_step)
    assert best == [1, 1, 3]


def test_the_profile_flag_traces_whole_steps(cli, tiny, tmp_path):
    flags = "--config.xent.max_steps=9", "--config.scst.max_steps=0", "--profile"
    assert cli(*tiny, "--workdir", tmp_path, *flags)[0] == 0
    (path,) = tmp_path.glob("tensorboard/xent/plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    names = [event.name for plane in planes for line in plane.lines for event in line.events]
    assert any("dot" in name for name in names)


@pytest.mark.parametrize("words", [2, 8])
def test_putting_off_long_questions_changes_none(cli, original, tmp_path, monkeypatch, words):
    monkeypatch.setattr("qg_jax.evaluation.predict._USUAL_WORDS", words)
    assert cli("evaluate", "--model", original, "--output", tmp_path / "out.jsonl")[0] == 0
    assert (tmp_path / "out.jsonl").read_text() == (original / "predictions.jsonl").read_text()
