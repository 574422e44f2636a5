"""Learns from a store which words are written with capitals."""

import itertools
from collections.abc import Mapping

import numpy as np

from qg_jax.data.store import Store

_SURE = 0.85
_FEWEST_PAIRS = 3


def learn_casing(store: Store) -> dict[str, str]:
    """The spelling of the questions' words, and pairs, that the sources nearly always capitalise.

    A sentence's first word says nothing, so it is not counted.
    """
    a, size = store.arrays, len(store.words)
    inside = ~a.opens_sentence
    inside[a.source_offsets[:-1]] = False
    pairs, asked_pairs = (
        x[:-1].astype(np.int64) * size + x[1:] for x in (a.words, a.question_words)
    )
    casing = {}
    for length, keys, asked, counted, capital, fewest in (
        (1, a.words, a.question_words, inside, a.capitals, 1),
        (
            2,
            pairs,
            asked_pairs,
            inside[:-1] & inside[1:],
            a.capitals[:-1] & a.capitals[1:],
            _FEWEST_PAIRS,
        ),
    ):
        (places,) = np.nonzero(counted & capital)
        found, firsts, counts = np.unique(keys[places], return_index=True, return_counts=True)
        all_ = np.sort(keys[counted])
        totals = np.searchsorted(all_, found, "right") - np.searchsorted(all_, found)
        is_sure = (counts >= np.maximum(_SURE * totals, fewest)) & np.isin(found, asked)
        for place in places[firsts[is_sure]].tolist():
            key = [store.words[word] for word in a.words[place : place + length]]
            if length == 1 or not all(word in casing for word in key):
                row = int(np.searchsorted(a.source_offsets, place, "right")) - 1
                first = place - a.source_offsets[row]
                casing[" ".join(key)] = " ".join(store.written(row)[first : first + length])
    return casing


def cased_question(store: Store, row: int, casing: Mapping[str, str]) -> list[str]:
    """A store's questions are in lower case. A word gets the capitals that its source gives it."""
    source, words = store.example(row).source, store.question(row)
    spellings: dict[str, str] = {}
    for token, written in zip(source, store.written(row), strict=True):
        opens = token.opens_sentence or token is source[0]
        is_own = token.pos.startswith("NNP") or not opens or written[1:] != token.word[1:]
        if is_own and written.lower() == token.word and spellings.get(token.word) != token.word:
            spellings[token.word] = written
    cased = [spellings.get(word) or casing.get(word, word) for word in words]
    for i, pair in enumerate(map(" ".join, itertools.pairwise(words))):
        if pair in casing:
            cased[i : i + 2] = casing[pair].split(" ")
    return [word[:1].upper() + word[1:] for word in cased[:1]] + cased[1:]
