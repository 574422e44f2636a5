"""How likely people are to ask about a phrase: a logistic regression on SQuAD's answers."""

import functools
from collections.abc import Sequence
from pathlib import Path

from qg_jax.generation.answers.candidates import Phrase, features
from qg_jax.runtime.files import read_json
from qg_jax.text.example import Token

WEIGHTS = Path(__file__).with_name("weights.json")
BIAS = "bias"


def log_odds(sentence: Sequence[Token], phrase: Phrase) -> float:
    weights = _weights()
    return weights[BIAS] + sum(weights.get(name, 0) for name in features(sentence, phrase))


@functools.cache
def _weights() -> dict[str, float]:
    return read_json(WEIGHTS)
