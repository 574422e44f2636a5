"""Fits beam search's length penalty to a model, on dev.

Corpus BLEU peaks sharply where the questions are as long as their references, and each stage of
training moves that point. Without this, stages would be compared by their lengths.
"""

from collections.abc import Callable
from typing import NamedTuple

from qg_jax.evaluation.predictions import Prediction, score_predictions, scored
from qg_jax.metrics.bleu import bleu_counts
from qg_jax.metrics.scores import corpus_of

_TRIES, _NEAR = 3, 0.004
_SLOPE = 0.27  # How the length ratio grows with the power, until two tries show it.


class Trial(NamedTuple):
    power: float
    predictions: list[Prediction]
    bleu4: float
    length_ratio: float  # Of the questions to their references.


def tried(search: Callable[[float], list[Prediction]], power: float, protocol: str) -> Trial:
    predictions = search(power)
    counts = list(map(bleu_counts, *corpus_of(scored(predictions), protocol)))
    ratio = sum(row[0] for row in counts) / max(sum(row[1] for row in counts), 1)
    return Trial(power, predictions, score_predictions(predictions)[protocol]["bleu4"], ratio)


def fitted(search: Callable[[float], list[Prediction]], power: float, protocol: str) -> Trial:
    """The best of a few secant steps towards a ratio of 1. `search` takes the power."""
    trials, slope = [tried(search, power, protocol)], _SLOPE
    while len(trials) < _TRIES and abs((last := trials[-1]).length_ratio - 1) > _NEAR:
        power = round(min(max(last.power + (1 - last.length_ratio) / slope, 0), 4), 2)
        if any(trial.power == power for trial in trials):
            break
        trials.append(new := tried(search, power, protocol))
        slope = max((new.length_ratio - last.length_ratio) / (power - last.power), _SLOPE / 4)
    return max(trials, key=lambda trial: trial.bleu4)
