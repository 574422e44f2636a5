"""What kind of thing an answer is, and whether two answers name the same thing."""

import re
from collections.abc import Sequence

from qg_jax.text.example import Token
from qg_jax.text.placeholders import NO_ENTITY

NUMBER_WORDS = re.findall(
    r"\w+",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty",
)
ORDINALS = re.findall(r"\w+", "first second third fourth fifth sixth seventh eighth ninth tenth")
TENS = re.findall(r"\w+", "twenty thirty forty fifty sixty seventy eighty ninety")
MONTHS = re.findall(
    r"\w+", "January February March April May June July August September October November December"
)
WEEKDAYS = re.findall(r"\w+", "Monday Tuesday Wednesday Thursday Friday Saturday Sunday")
NUMBER = re.compile(
    rf"(?<![\w.,])\d+(?:,\d{{3}})*(?:\.\d+)?|(?i:\b(?:{'|'.join(NUMBER_WORDS + TENS)})\b)"
)
_EMPTY_WORDS = {"a", "an", "the", "of", "and", "or", "in", "s", "its", "his", "her", "their"}
_PLACES = {"GPE", "LOC"}


def kind_of(words: Sequence[Token], text: str) -> str:
    """An entity type, a form of number, or a part of speech. `text` is the words as written."""
    core = [word for word in words if word.pos not in ("DT", "PRP$", "POS")] or list(words)
    entity = core[-1].ner if len({word.ner for word in core}) == 1 else NO_ENTITY
    if re.fullmatch(r"(1\d|20)\d\d", text):
        return "year"
    if any(re.search(rf"\b{month}\b", text) for month in MONTHS) and entity == "DATE":
        return "date"
    if any(word.pos == "CD" for word in core) and not any(w.pos.startswith("NNP") for w in core):
        return "number " + re.sub(r"s\b", "", NUMBER.sub("N", text.lower()))
    if entity != NO_ENTITY:
        return "place" if entity in _PLACES else entity
    first = words[0].pos
    if first in ("IN", "TO", "WRB") or first in ("VB", "VBP", "VBZ", "VBD"):
        return f"phrase {words[0].word if first[0] != 'V' else first}"
    head = next((w for n, w in enumerate(core) if not 0 <= n + w.head < len(core)), core[-1])
    return {"NNP": "name", "NNPS": "name", "VBG": "NN"}.get(head.pos, head.pos)


def are_alike(a: str, b: str) -> bool:
    """By their wording: one holds the other's words or numbers, or is its initials."""
    ours, theirs = _stems(a), _stems(b)
    if NUMBER.search(a) and NUMBER.search(b):
        return {x for x in ours if x.isdigit()} == {x for x in theirs if x.isdigit()}
    return _holds(ours, theirs) or _holds(theirs, ours) or _abbreviates(a, b) or _abbreviates(b, a)


def _holds(whole: set[str], part: set[str]) -> bool:
    """A word may be cut short, as "Corp." is."""
    return all(x in whole or (len(x) > 3 and any(y.startswith(x) for y in whole)) for x in part)


def _stems(text: str) -> set[str]:
    values = {word: n for n, word in enumerate(NUMBER_WORDS)} | {"dozen": 12}
    values |= {word: 10 * n for n, word in enumerate(TENS, 2)}
    words = re.findall(r"\w+", re.sub(r"(?<=\d),(?=\d{3})|\.0+\b", "", text.casefold()))
    return {
        str(values.get(word))
        if word in values
        else re.sub(r"(?<=[a-z]{3})(ies|es|s|e|y)$", "", word)
        for word in words
        if word not in _EMPTY_WORDS
    }


def _abbreviates(short: str, long: str) -> bool:
    letters = re.sub(r"(?i)^(the|an?) |\.", "", short).removesuffix("s")
    initials = "".join(x[0] for x in re.findall(r"\w+", long) if x.lower() not in _EMPTY_WORDS)
    ours, theirs = letters.upper(), initials.upper()
    is_near = ours.startswith(theirs) or theirs.startswith(ours)
    return letters.isupper() and min(len(ours), len(theirs)) > 1 and is_near
