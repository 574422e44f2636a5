"""Chooses a model's vocabulary from its training store, and spells a store in subwords."""

import dataclasses

import numpy as np

from qg_jax.data.store import Store
from qg_jax.settings import ModelSettings
from qg_jax.text import placeholders, subwords
from qg_jax.text.vocab import Vocabulary


def recipe(model: ModelSettings) -> list[int]:
    """The keys that `choose_vocabulary` reads, for a fingerprint."""
    if not model.output_words:
        return []
    return [model.output_words, model.placeholders, model.plain_words, model.subwords]


def choose_vocabulary(store: Store, size: int, model: ModelSettings) -> Vocabulary:
    general = store.vocabulary(size)
    if not model.output_words:
        return general
    asked = np.bincount(store.arrays.question_words, minlength=len(store.words))
    if model.subwords:
        counts = asked + np.bincount(store.arrays.words, minlength=len(store.words))
        trained = subwords.train(
            dict(zip(store.words, counts.tolist(), strict=True)), model.subwords
        )
        pieces = tuple(subwords.pieces(trained))
        return dataclasses.replace(general, words=pieces, outputs=len(pieces), subwords=trained)
    ranked = sorted(zip((-asked).tolist(), store.words, strict=True))
    outputs = [word for count, word in ranked[: min(model.output_words, size)] if count]
    held = placeholders.spellings(general.ner_tags) if model.placeholders else []
    return dataclasses.replace(
        general,
        words=(*held, *list(dict.fromkeys([*outputs, *general.words]))[:size]),
        outputs=len(held) + len(outputs),
        placeholders=len(held),
        plain=min(model.plain_words, len(outputs)) if held else 0,
    )


def in_subwords(store: Store, model: str) -> Store:
    """Each piece has its word's tags. The parse is not kept."""
    ids: dict[str, int] = {}
    split = subwords.split(model, store.words)
    pieces = np.array([ids.setdefault(piece, len(ids)) for own in split for piece in own], np.int32)
    counts = np.array([len(own) for own in split])
    firsts, a = np.cumsum(counts) - counts, store.arrays

    def spelled(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pieces, and where each word starts among them."""
        starts = np.concatenate([[0], np.cumsum(counts[words])])
        within = np.arange(starts[-1]) - np.repeat(starts[:-1], counts[words])
        return pieces[np.repeat(firsts[words], counts[words]) + within], starts

    (words, starts), (question_words, question_starts) = spelled(a.words), spelled(a.question_words)
    tags = {n: np.repeat(getattr(a, n), counts[a.words]) for n in ("capitals", "pos", "ner")}
    arrays = a._replace(
        source_offsets=starts[a.source_offsets],
        words=words,
        heads=np.zeros(len(words), np.int32),
        opens_sentence=np.zeros(len(words), bool),
        answers=starts[a.source_offsets[:-1, None] + a.answers]
        - starts[a.source_offsets[:-1, None]],
        question_offsets=question_starts[a.question_offsets],
        question_words=question_words,
        **tags,
    )
    return dataclasses.replace(store, arrays=arrays, words=list(ids))
