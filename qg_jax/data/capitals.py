"""Learns from a store which words are written with capitals."""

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
