"""The words and sentence starts of users' prose, which is rougher than the training text."""

import bisect
import re
from collections.abc import Sequence

from qg_jax.readers.documents.atoms import atoms_of
from qg_jax.readers.row import Span
from qg_jax.text import treebank

_NEVER_LAST = (
    "approx|appr|incl|excl|esp|resp|viz|cf|vs|ca|e\\.g|i\\.e|prof|dr|mr|mrs|ms|messrs|rev|hon|"
    "capt|lt|sgt|cpl|maj|cmdr|adm|gov|sen|mt|dept|univ|assoc|govt|avg|abbr"
)
# These can end a sentence, or are words too, so a number or a small letter must follow.
_SOMETIMES_LAST = (
    "est|etc|al|no|nos|fig|figs|eq|eqs|sec|sect|ch|chap|vol|vols|ed|eds|p|pp|ref|refs|art|min|max|"
    "hr|hrs|yr|yrs|mo|ft|in|lb|lbs|oz|sq|pt|tsp|tbsp|temp|pop|inc|ltd|co|corp|bros|jr|sr|st|ave|"
    "c|b|d|fl|jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec"
)
_ABBREVIATION = re.compile(
    rf"(?<![\w.-])(?:(?i:{_NEVER_LAST})\.(?=\s)|(?i:{_SOMETIMES_LAST})\.(?=,?\s+[a-z\d(]))"
)
_DOTTED = re.compile(r"\D\.|\.\D")
_TYPES = r"<(?:[\w&'():]|, {})++>"
_NESTED_TYPES = _TYPES.format("|" + _TYPES.format("|" + _TYPES.format("|" + _TYPES.format(""))))
# As "Option<Vec<T>>" and "std::io" are, and "Yahoo!" or a macro in the middle of a sentence.
_MARKS = rf"(?:{_NESTED_TYPES}(?![\w=])|!(?=,?\s[a-z]))"
_MARKED_NAME = re.compile(rf"\b[^\W\d]\w*+(?:(?:::\w++)++{_MARKS}?|{_MARKS})")
# A letter that ends its sentence. No initial follows a measurement, or stands before such a word.
_LAST_LETTER = re.compile(
    r"(?:(?<=[\d.]\d\d )(?<!\d{4} )|(?<=\.\d ))[A-Za-z]\.(?=\s+[A-Z][a-z])|"
    r"[A-Za-uw-z]\.(?=\s+(?:(?:The|This|These|That|Its?|In|If|We|They|When|But|For) |An? [a-z]))"
)


def token_spans(text: str) -> list[Span]:
    """Treebank tokens, but an address, a formula, an abbreviation or a name in code is whole."""
    spans = [part for span in treebank.token_spans(text) for part in _stop_apart(text, *span)]
    atoms = atoms_of(text)
    short = (
        found.span() for rule in (_ABBREVIATION, _MARKED_NAME) for found in rule.finditer(text)
    )
    wholes = atoms + [x for x in short if not any(a < x[1] and x[0] < b for a, b in atoms)]
    for start, end in wholes:
        first = bisect.bisect_right(spans, start, key=lambda span: span[1])
        last = bisect.bisect_left(spans, end, key=lambda span: span[0])
        parts = (spans[first][0], start), (start, end), (end, spans[last - 1][1])
        spans[first:last] = [part for part in parts if part[0] < part[1]]
    return spans


def sentence_starts(text: str, spans: Sequence[Span]) -> list[bool | None]:
    """Whether each token opens a sentence, or None to leave that to the parser."""
    words = [text[start:end] for start, end in spans]
    starts: list[bool | None] = [True] * bool(words)
    for i, word in enumerate(words[1:], 1):
        is_spaced = spans[i - 1][1] < spans[i][0]
        if _ABBREVIATION.match(text, spans[i - 1][0]) or (not is_spaced and word[0] in "'’"):
            starts.append(False)
        elif words[i - 1] == "." and is_spaced and word.istitle() and i > 2:
            is_last = len(words[i - 2]) > 3 or _LAST_LETTER.match(text, spans[i - 2][0])
            starts.append(bool(is_last) or None)
        else:
            starts.append(None)
    return starts


def unmarked(word: str) -> str:
    """The token "Yahoo!" as "Yahoo", and "Vec<T>" as "Vec"."""
    return re.sub(r"^([\w:]+)(<.+>|!)$", r"\1", word)


def _stop_apart(text: str, start: int, end: int) -> list[Span]:
    """The tokenizer takes "12V.", "pH." and "30°." for abbreviations, as "Inc." and "J." are."""
    stem = text[start : end - 1]
    is_word = stem.isalpha() and (stem.istitle() or stem.islower())
    is_word &= not text.endswith("°", 0, start) and not _LAST_LETTER.match(text, start)
    if not stem or text[end - 1] != "." or is_word or stem == "." or _DOTTED.search(stem):
        return [(start, end)]
    return [(start, end - 1), (end - 1, end)]
