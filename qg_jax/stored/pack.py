"""The `pack` command: a small copy of a model, with fewer words and 8-bit matrices."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from qg_jax.data.vectors import WordVectors
from qg_jax.errors import UserError
from qg_jax.stored.model_folder import SavedModel, load_model, save_model
from qg_jax.text.vocab import FIRST_WORD


def pack(path: Path, output: Path, words: int | None, copy_names: bool) -> dict[str, Any]:
    if output.exists():
        raise UserError(f"{output} exists. Give --output a new folder.")
    model = load_model(path)
    if words and model.settings.model.lexicon.is_pretrained:
        raise UserError("--words is not for this model, whose pieces came with its pretraining.")
    packed = copying_names(model) if copy_names else model
    packed = pruned(packed, words) if words else packed
    save_model(output, packed, is_packed=True)
    return {
        "model": str(output),
        "words": len(packed.architecture.vocabulary.words),
        "words_before": len(model.architecture.vocabulary.words),
        "outputs_removed": (
            model.architecture.vocabulary.outputs - packed.architecture.vocabulary.outputs
        ),
        "megabytes": sum(file.stat().st_size for file in output.iterdir()) / 1e6,
    }


def copying_names(model: SavedModel) -> SavedModel:
    """Takes names and numbers out of the output layer. They are still read, and copied."""
    old, settings = model.architecture.vocabulary, model.settings.model
    if not old.outputs or old.subwords or old.placeholders or not settings.copies:
        raise UserError(
            "--copy_names needs a model with model.output_words and the pointer, and with "
            "neither subwords nor placeholders."
        )
    if model.casing is None:
        raise UserError("--copy_names needs the model's casing.json, which says what is a name.")
    names = {word for word in old.words if word in model.casing or any(map(str.isdigit, word))}
    outputs = [word for word in old.words[: old.outputs] if word not in names]
    if not outputs:
        raise UserError("--copy_names would leave this model no word to generate.")
    return _with_words(model, list(dict.fromkeys([*outputs, *old.words])), len(outputs))


def pruned(model: SavedModel, words: int) -> SavedModel:
    """Keeps the outputs, then the commonest words that have a vector. Any can still be copied."""
    old = model.architecture
    if not old.vocabulary.outputs:
        raise UserError("--words needs model.output_words: this model generates all its words.")
    if words < old.vocabulary.outputs:
        raise UserError(f"--words must be at least the {old.vocabulary.outputs} that it generates.")
    is_output = np.arange(old.vocabulary.size) < old.vocabulary.output_size
    ids = np.flatnonzero(is_output | model.vectors.pretrained)[: FIRST_WORD + words]
    kept = [old.vocabulary.words[i - FIRST_WORD] for i in ids[FIRST_WORD:]]
    return _with_words(model, kept, old.vocabulary.outputs)


def _with_words(model: SavedModel, words: list[str], outputs: int) -> SavedModel:
    old = model.architecture
    ids = [*range(FIRST_WORD), *old.vocabulary.word_ids(words)]
    vocabulary = dataclasses.replace(old.vocabulary, words=tuple(words), outputs=outputs)
    architecture, params = old.resized(model.params, vocabulary)
    vectors = WordVectors(*(array[ids] for array in model.vectors))
    return model._replace(architecture=architecture, params=params, vectors=vectors)
