"""What generating knows of English: its words, their capitals and vectors, and the language."""

import functools
from typing import Any

import numpy as np

from qg_jax.runtime.files import read_json
from qg_jax.stored.model_folder import BUNDLED, load_model
from qg_jax.text.vocab import FIRST_WORD

_SAMPLE = 5000
_FEWEST_LETTERS = 20
_LEAST_LIKELY = 0.002  # A short English sentence that is mostly names can score as low as 0.01.


@functools.cache
def ranks() -> dict[str, int]:
    """Lower-cased words, commonest first. They are the bundled model's, whichever model asks."""
    return {word: n for n, word in enumerate(read_json(BUNDLED / "vocab.json")["words"])}


@functools.cache
def casing() -> dict[str, str]:
    """The words, and pairs of words, that are usually written with capitals."""
    return read_json(BUNDLED / "casing.json")


@functools.cache
def vectors() -> np.ndarray:
    """By rank."""
    return load_model(BUNDLED).vectors.table[FIRST_WORD:]


def is_foreign(text: str) -> bool:
    middle = text[max(len(text) - _SAMPLE, 0) // 2 :][:_SAMPLE]
    if middle.isascii() and sum(map(str.isalpha, middle)) < _FEWEST_LETTERS:
        return False
    return dict(_identifier().rank(middle))["en"] < _LEAST_LIKELY


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
