"""Fitting the length penalty, and resuming a run that began before there was one."""

import json

import pytest

from qg_jax.config import resolve
from qg_jax.evaluation import length
from qg_jax.evaluation.predictions import Prediction
from qg_jax.export.folder import load_settings
from qg_jax.training.workdir import Workdir, as_begun
from tests.runs import metrics_of

WORDS = [f"w{n}" for n in range(2000)]


@pytest.mark.parametrize(("slope", "right"), [(0.27, 1.0), (0.15, 0.7), (0.5, 1.3), (0, 1.0)])
def test_the_power_is_found_at_which_questions_are_as_long_as_their_references(slope, right):
    asked = []

    def search(power):
        asked.append(power)
        words = WORDS[: round(1000 * (1 + slope * (power - right)))]
        return [Prediction(1, "", " ".join(words), " ".join(WORDS[:1000]))]

    assert length.fitted(search, 1.0, "per_example").power == pytest.approx(right, abs=0.011)
    assert len(asked) == (1 if right == 1 else 3)


def test_the_exported_model_has_the_power_that_its_scores_came_from(
    cli, tiny, finished, monkeypatch
):
    # The tiny model may need no other power, so the fit is made to end at one.
    monkeypatch.setattr(length, "fitted", lambda search, _, by: length.tried(search, 3.0, by))
    config = json.loads((path := finished / "config.json").read_text())
    config["decode"]["fit_length"] = True
    path.write_text(json.dumps(config))
    (finished / "metrics.json").unlink()
    assert cli(*tiny, "--config.decode.fit_length=true", "--workdir", finished)[0] == 0
    metrics = metrics_of(finished)
    assert metrics["run"]["length_power_by_stage"] == {"xent": 3, "scst": 3}
    assert load_settings(finished).decode.length_power == 3
    assert json.loads(cli("evaluate", "--model", finished)[1]) == metrics["test"]


def test_a_run_from_before_a_key_resumes_though_its_config_now_sets_it(cli, tiny, finished):
    config = json.loads((path := finished / "config.json").read_text())
    del config["decode"]["fit_length"], config["scst"]["bleu"]
    path.write_text(json.dumps(config))
    flags = "--config.scst.bleu=linear", "--config.decode.fit_length=true", "--workdir", finished
    for _ in range(2):
        status, _, error = cli(*tiny, *flags)
        assert status == 0 and "before scst.bleu existed" in error and "finished already" in error


def test_a_run_keeps_its_recipe_through_several_releases(tmp_path):
    stored = {"format_version": 2, "scst": {"bleu": "sentence"}, "decode": {"fit_length": False}}
    stored["run"] = {"later_keys": ["scst.bleu", "decode.fit_length"]}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    kept = as_begun(resolve("fast", {}), Workdir(tmp_path).later_keys())
    assert (kept.scst.bleu, kept.decode.fit_length) == ("sentence", False)
    assert kept.model.unknown_words == "token" and not kept.scst.beam_samples
