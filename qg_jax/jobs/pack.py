"""The `pack` command: a small copy of a model, with fewer words and 8-bit matrices."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from qg_jax.errors import UserError
from qg_jax.models.build import Architecture
from qg_jax.pretrained.vectors import WordVectors
from qg_jax.runtime.export import SavedModel, load_model, save_model
from qg_jax.text.vocab import FIRST_WORD


def pack(path: Path, output: Path, words: int | None) -> dict[str, Any]:
    if output.exists():
        raise UserError(f"{output} exists. Give --output a new folder.")
    model = load_model(path)
    packed = pruned(model, words) if words else model
    save_model(output, packed, is_packed=True)
    return {
        "model": str(output),
        "words": len(packed.architecture.vocabulary.words),
        "words_before": len(model.architecture.vocabulary.words),
        "megabytes": sum(file.stat().st_size for file in output.iterdir()) / 1e6,
    }


def pruned(model: SavedModel, words: int) -> SavedModel:
    """Keeps the outputs, then the commonest words that have a vector. Any can still be copied."""
    old = model.architecture
    if not old.vocabulary.outputs:
        raise UserError("--words needs model.output_words: this model generates all its words.")
    if words < old.vocabulary.outputs:
        raise UserError(f"--words must be at least the {old.vocabulary.outputs} that it generates.")
    is_output = np.arange(old.vocabulary.size) < old.vocabulary.output_size
    ids = np.flatnonzero(is_output | model.vectors.pretrained)[: FIRST_WORD + words]
    kept = tuple(old.vocabulary.words[i - FIRST_WORD] for i in ids[FIRST_WORD:])
    vocabulary = dataclasses.replace(old.vocabulary, words=kept)
    return model._replace(
        architecture=Architecture(old.settings, vocabulary, old.embed_size, network=old.network),
        vectors=WordVectors(*(array[ids] for array in model.vectors)),
    )
