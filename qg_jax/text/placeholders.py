"""Placeholding: each word of a named entity stands as its type and a number, such as Person_2.

Words are lower-cased and placeholders are not, so no text can be mistaken for one.
"""

from collections import Counter
from collections.abc import Container, Iterable

NO_ENTITY = "O"
_PER_TYPE = 32


def spellings(ner_tags: Iterable[str]) -> list[str]:
    numbers = range(1, _PER_TYPE + 1)
    return [_spelling(tag, n) for tag in ner_tags if tag != NO_ENTITY for n in numbers]


def assign(
    words: Iterable[str], tags: Iterable[str], known: Container[str], plain: Container[str] = ()
) -> dict[str, str]:
    """The placeholder of each of a sentence's entity words. No two words share one.

    A word stays itself if it is `plain`, or if its placeholder is not `known`.
    """
    assigned: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for word, tag in zip(words, tags, strict=True):
        if tag != NO_ENTITY and word not in assigned and word not in plain:
            counts[tag] += 1
            if (placeholder := _spelling(tag, counts[tag])) in known:
                assigned[word] = placeholder
    return assigned


def _spelling(tag: str, number: int) -> str:
    return f"{tag.capitalize()}_{number}"
