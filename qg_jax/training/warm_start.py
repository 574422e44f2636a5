"""`init_from`: a run adopts a saved model, and adds its own data's words."""

import dataclasses
import logging
from collections import Counter
from pathlib import Path

import numpy as np

from qg_jax.data.prepare import Corpus
from qg_jax.data.store import Store
from qg_jax.data.vectors import WordVectors
from qg_jax.errors import UserError
from qg_jax.evaluation.evaluate import warn_of_leak
from qg_jax.interfaces import Weights
from qg_jax.models import registry
from qg_jax.runtime import assets
from qg_jax.settings import Settings, differences
from qg_jax.stored import resume
from qg_jax.stored.model_folder import (
    BEST,
    BUNDLED,
    SavedModel,
    is_unfinished,
    load_settings,
    model_folder,
)
from qg_jax.text.vocab import FIRST_WORD, Vocabulary

log = logging.getLogger(__name__)


def adopted(settings: Settings) -> Settings:
    """With the model's architecture, and its parser, vectors and context unless others are set."""
    if not settings.init_from:
        return settings
    path = assets.local_path(settings.init_from, "init_from").expanduser()
    try:
        theirs = load_settings(path)
    except UserError as error:
        raise UserError(f"init_from: {error}") from error
    warn_of_leak(theirs.data, settings.data)
    given, ours = (
        {*settings.given, *differences(settings, Settings())},
        registry.to_keys(settings.model),
    )
    asked = {name: value for name, value in ours.items() if f"model.{name}" in given}
    keys = registry.to_keys(theirs.model)
    keys |= {
        name: rate
        for name, rate in asked.items()
        if name.endswith("_dropout") and hasattr(theirs.model, name)
    }
    model = registry.from_keys(keys)
    if unused := [f"model.{name}" for name in asked if keys.get(name) != asked[name]]:
        log.warning("init_from keeps its own architecture. Not used: %s", ", ".join(unused))
    tools = {
        name: getattr(theirs.data, name)
        for name in ("parser", "vectors", "context")
        if f"data.{name}" not in given
    }
    return dataclasses.replace(
        settings, model=model, data=dataclasses.replace(settings.data, **tools)
    )


def origin(settings: Settings, workdir: Path) -> Path | None:
    """The model folder that a run in `workdir` starts from, if there is one."""
    if not settings.init_from:
        return None
    folder = model_folder(Path(settings.init_from).expanduser())
    if workdir.resolve() in (folder.resolve(), folder.resolve().parent):
        raise UserError("This run would overwrite its own init_from. Give another --workdir.")
    return folder


def input_name(folder: Path) -> str:
    """Under which a run records the weights in that model folder."""
    moves_on = folder in (BUNDLED, BEST) or is_unfinished(folder)
    return resume.MOVING_START if moves_on else "starting model"


def extended(start: SavedModel, corpus: Corpus) -> tuple[Corpus, Weights]:
    """The corpus under the model's vocabulary with the new words, and the weights to fit it."""
    old = start.architecture.vocabulary
    if old.subwords:  # Its pieces spell new words already.
        return Corpus(corpus.stores, old, start.vectors), start.params
    _require_same_vectors(start, corpus)
    outputs = _new_outputs(old, corpus) if old.outputs else []
    ordered = [*old.words[: old.outputs], *outputs, *old.words, *corpus.vocabulary.words]
    vocabulary = dataclasses.replace(
        old, words=tuple(dict.fromkeys(ordered)), outputs=old.outputs + len(outputs)
    )
    log.info("init_from: %d words are added to its %d", vocabulary.size - old.size, len(old.words))

    ours = corpus.vectors
    # Random stand-ins are drawn alike in every vocabulary. Turned, none equals an old one.
    table = np.where(ours.pretrained[:, None], ours.table, np.roll(ours.table, 1, axis=1))
    known, new = (np.array(x.word_ids(vocabulary.words)) for x in (old, corpus.vocabulary))
    rows = np.concatenate([range(FIRST_WORD), np.where(known >= FIRST_WORD, known, old.size + new)])
    both = zip(start.vectors, (table, ours.pretrained), strict=True)
    vectors = WordVectors(*(np.concatenate(pair)[rows] for pair in both))
    _, params = start.architecture.resized(start.params, vocabulary)
    return Corpus(corpus.stores, vocabulary, vectors), params


def _new_outputs(old: Vocabulary, corpus: Corpus) -> list[str]:
    """The question words that the model could neither generate nor copy, commonest first."""
    store: Store = corpus.stores["train"]
    lacking = set(corpus.vocabulary.words) - set(old.words[: old.outputs])
    counts = Counter(
        word
        for row in range(len(store))
        for word in sorted(lacking.intersection(store.question(row)) - set(store.source(row)))
    )
    return [word for word, _ in counts.most_common()]


def _require_same_vectors(start: SavedModel, corpus: Corpus) -> None:
    theirs, ours = start.vectors, corpus.vectors
    ids = np.array(start.architecture.vocabulary.word_ids(corpus.vocabulary.words))
    shared = theirs.pretrained[ids] & ours.pretrained[FIRST_WORD:]
    a, b = theirs.table[ids[shared]], ours.table[FIRST_WORD:][shared]
    if a.shape != b.shape or np.linalg.norm(a - b) > 0.1 * np.linalg.norm(a):
        raise UserError(
            f"init_from was trained on the word vectors {start.settings.data.vectors}, and "
            "data.vectors holds others. New words need vectors from the same source."
        )
