"""The poster's figure on copying: which mechanism produced each word that no output could."""

from collections.abc import Sequence

from qg_jax.data.store import Store
from qg_jax.text import subwords
from qg_jax.text.vocab import UNKNOWN, Vocabulary

MECHANISMS = ("placeholding", "pointer", "subwords")


def count_copies(store: Store, vocabulary: Vocabulary, questions: Sequence[str]) -> dict[str, int]:
    """Of the questions' words that are in their source but not in the output vocabulary."""
    counts = dict.fromkeys(MECHANISMS, 0)
    prefix, otherwise = (
        (subwords.WORD_START, "subwords") if vocabulary.subwords else ("", "pointer")
    )
    for row, question in enumerate(questions):
        source, words = store.source(row), question.split(" ")
        held = vocabulary.placeholder_ids(source, store.entities(row))
        for word, i in zip(words, vocabulary.word_ids(prefix + w for w in words), strict=True):
            if word in source and (i == UNKNOWN or i >= vocabulary.output_size):
                counts["placeholding" if word in held else otherwise] += 1
    return counts
