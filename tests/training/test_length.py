"""Fitting the length penalty."""

import json

import pytest

from qg_jax.evaluation import length
from qg_jax.evaluation.predictions import Prediction
from qg_jax.stored.model_folder import load_settings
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
    assert cli(*tiny, "--config.decode.fit_length=true", "--workdir", finished)[0] == 0
    metrics = metrics_of(finished)
    assert metrics["run"]["length_power_by_stage"] == {"xent": 3, "scst": 3}
    assert load_settings(finished).decode.length_power == 3
    assert json.loads(cli("evaluate", "--model", finished)[1]) == metrics["test"]
    assert (
        "finished already"
        in cli(*tiny, "--config.decode.fit_length=true", "--workdir", finished)[2]
    )
