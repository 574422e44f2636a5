"""Multiple choice: wrong options of an answer's own kind, from its document where it has them."""

import itertools
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qg_jax.generation import english, kinds
from qg_jax.generation.answers import phrases
from qg_jax.generation.answers.key_terms import CUE, KeyTerms
from qg_jax.generation.answers.ranking import ranked
from qg_jax.generation.answers.referents import Worded
from qg_jax.generation.questions import gives_away
from qg_jax.readers.documents.document import Document
from qg_jax.readers.row import Span
from qg_jax.text.example import Token

MAX_CHOICES = 8
_SYNONYMS = 0.72  # Noun phrases whose vectors are closer than this may mean the same.
_CONSIDERED = 60  # Of the document's phrases of one kind, its key terms and the nearest.
# What stands between two names for one thing, or between things of which the same is said.
_JOINS = re.compile(
    r"(?i)[\s,(/\"“”]*(?:and|or|(?:(?:is|are|was|were) )?(?:also |often |sometimes )?"
    r"(?:called|known as|named|termed)|is|are|was|were|i\.e\.|that is|such as)?[\s,(\"“”]*"
)
# Model-written, for a document that has too few. The people and firms are invented.
_STOCK = {
    "PERSON": "Clara Whitlock, Tomas Reyner, Helen Ashby, Samuel Okoro, Mira Castell, "
    "Peter Lindqvist, Amina Darwish, George Halloran",
    "ORG": "the Northfield Company, the Harlow Institute, the Eastgate Trust, the Marden Society, "
    "Calder Industries, the Weston Council, the Aldous Foundation, Brandt and Sons",
    "NORP": "French, Spanish, Dutch, Greek, Japanese, Egyptian, Swedish, Persian, Brazilian",
    "LANGUAGE": "French, Spanish, Latin, Arabic, Russian, Greek, Swahili, Hindi, Japanese",
}
_PLACES = (
    "France, Spain, Canada, Brazil, Egypt, India, Japan, Norway, Kenya, Mexico, Italy, Poland",
    "Lisbon, Vienna, Chicago, Cairo, Sydney, Toronto, Mumbai, Copenhagen, Glasgow, Osaka, Lyon",
    "Africa, Asia, Europe, South America, North America, Australia, Antarctica",
    "Ohio, Texas, Oregon, Florida, Virginia, Nevada, Michigan, Colorado, Maine",
)


class _Phrase(NamedTuple):
    span: Span  # Of the document's text.
    text: str
    kind: str
    weight: float = 0  # As a key term.


class Chooser:
    """For one document, from the pieces of it that were parsed."""

    def __init__(
        self, document: Document, parses: Mapping[Span, list[Token]], vectors: "Meanings"
    ) -> None:
        self._text, self._parses, self._vectors = document.text, parses, vectors
        self._by_kind: dict[str, list[_Phrase]] = defaultdict(list)
        self._linked: dict[str, set[str]] = defaultdict(set)
        self._small_words = {t.word for tokens in parses.values() for t in tokens if not t.capital}
        terms = KeyTerms(document)
        for piece, tokens in sorted(parses.items()):
            for first, end in phrases.sentences(tokens):
                sentence = Worded(tokens[first:end], self._text[slice(*piece)])
                found = [
                    self._phrase(piece, sentence.tokens[slice(*x.span)])._replace(weight=x.weight)
                    for x in ranked(sentence, terms)
                ]
                self._add(sorted(found))

    def options(self, question: str, answer: Span, count: int) -> tuple[tuple[str, ...], int]:
        """At most `count`, shuffled, and the answer's place among them."""
        piece = next(x for x in self._parses if x[0] <= answer[0] and answer[1] <= x[1])
        start, end = (edge - piece[0] for edge in answer)
        words = [t for t in self._parses[piece] if t.start < end and t.end > start]
        right = self._phrase(piece, words, answer)
        shuffler = random.Random(f"{question} {right.text}")
        options, linked = [right.text], self._linked[_key(right.text)]
        for text in itertools.chain(self._own(right), self._invented(right, shuffler)):
            is_known = _key(text) in linked or any(kinds.are_alike(text, x) for x in options)
            if len(options) < count and not is_known and not gives_away(question, text):
                options.append(text)
        # The answer stays as it is, so a capital that only opens its sentence must not betray it.
        options[0] = written = " ".join(self._text[slice(*answer)].split())
        options = [x[0].upper() + x[1:] if written != right.text else x for x in options]
        shuffler.shuffle(options)
        return tuple(options), options.index(written)

    def _phrase(self, piece: Span, words: Sequence[Token], span: Span | None = None) -> _Phrase:
        span = span or (piece[0] + words[0].start, piece[0] + words[-1].end)
        text, first = " ".join(self._text[slice(*span)].split()), words[0]
        is_common = first.word in self._small_words or first.pos in ("DT", "CD")
        is_plain = first.ner == "O" and not first.pos.startswith("NNP")
        if first.opens_sentence and (is_common or is_plain) and text.split()[0].istitle():
            text = text[0].lower() + text[1:]
        if text.islower():  # Whatever the tagger made of its capital.
            words = [w._replace(pos=w.pos.replace("NNP", "NN")) for w in words]
            words = [w._replace(ner="O") if w.ner in _STOCK else w for w in words]
        return _Phrase(span, text, kinds.kind_of(words, text))

    def _add(self, found: list[_Phrase]) -> None:
        """One sentence's, in order."""
        group: list[str] = []
        for before, phrase in itertools.pairwise([None, *found]):
            assert phrase is not None
            if phrase.weight >= 0:  # Not "this reason" or "an example".
                self._by_kind[phrase.kind].append(phrase)
            between = self._text[before.span[1] : phrase.span[0]] if before else ";"
            if ";" in between or not (_JOINS.fullmatch(between) or CUE.search(between)):
                group = []
            group.append(_key(phrase.text))
            for key in group:
                self._linked[key].update(group)

    def _own(self, right: _Phrase) -> list[str]:
        """Key terms, and those like the answer in meaning and form, come first. No synonym does."""
        kinds_ = {"NN": ("NN", "NNS"), "NNS": ("NNS", "NN")}.get(right.kind, (right.kind,))
        pool = [phrase for kind in kinds_ for phrase in self._by_kind[kind]]
        pool.sort(key=lambda x: (x.weight < 2, abs(x.span[0] - right.span[0])))
        best = {x.text: x for x in sorted(pool[: 3 * _CONSIDERED], key=lambda x: x.weight)}
        texts = list(dict.fromkeys(phrase.text for phrase in pool[: 3 * _CONSIDERED]))[:_CONSIDERED]
        closeness = dict(zip(texts, self._vectors.closeness(right.text, texts), strict=True))
        if right.kind in ("NN", "NNS", "JJ"):
            shares_head = {x for x in texts if x.split()[-1] == right.text.split()[-1]}
            texts = [x for x in texts if closeness[x] < _SYNONYMS or x in shares_head]
        if right.kind == "PERSON":  # As "Dr. Quill" and "Nora Quill" may be.
            texts = [x for x in texts if x.split()[-1] != right.text.split()[-1]]

        def fit(text: str) -> float:
            ours, theirs = text.lower().split(), right.text.lower().split()
            has_article = [words[0] in ("a", "an", "the") for words in (ours, theirs)]
            unlike = 0.05 * abs(len(ours) - len(theirs)) + 0.15 * (len(set(has_article)) - 1)
            unlike += 0.3 * (best[text].kind != right.kind)
            return closeness[text] - unlike + 0.08 * min(best[text].weight, 4)

        return sorted(texts, key=fit, reverse=True)

    def _invented(self, right: _Phrase, shuffler: random.Random) -> Iterator[str]:
        is_name = right.kind in (*_STOCK, "place", "name")
        for varied in () if is_name else _variations(right.text):
            yield from shuffler.sample(varied, len(varied))
        stock = _STOCK.get(right.kind, "").split(", ")
        if right.kind == "place":
            groups = [places.split(", ") for places in _PLACES]
            stock = max(groups, key=lambda x: np.mean(self._vectors.closeness(right.text, x)))
        if right.kind == "PERSON" and " " not in right.text:
            stock = [name.split()[0] for name in stock]
        yield from filter(None, shuffler.sample(stock, len(stock)))


class Meanings:
    """Compares phrases by the bundled model's word vectors."""

    def __init__(self) -> None:
        self._table = english.vectors()

    def closeness(self, text: str, others: Sequence[str]) -> list[float]:
        ours = self._direction(text)
        return [float(ours @ self._direction(other)) for other in others]

    def _direction(self, text: str) -> np.ndarray:
        rows = [english.ranks()[word] for word in _key(text).split() if word in english.ranks()]
        total = self._table[rows].sum(axis=0)
        return total / max(float(np.linalg.norm(total)), 1e-9)


def _key(text: str) -> str:
    return re.sub(r"^(the|an?) ", "", text.casefold())


def _variations(text: str) -> Iterator[list[str]]:
    """The same words with another month, day or number."""

    def with_each(found: re.Match[str], others: Sequence[str]) -> list[str]:
        cased = (x.capitalize() if found[0].istitle() else x for x in others)
        return [text[: found.start()] + other + text[found.end() :] for other in cased]

    numbers = list(kinds.NUMBER.finditer(text))
    if len(numbers) == 2 and all(re.fullmatch(r"\d{4}", found[0]) for found in numbers):
        steps = (step for size in (3, 7, 12, 20) for step in (size, -size))
        yield [re.sub(r"\d{4}", lambda x, step=step: str(int(x[0]) + step), text) for step in steps]  # type: ignore[misc]
    elif numbers:
        found = numbers[-1]
        if suffix := re.compile(r"\d+(st|nd|rd|th)\b").match(text, found.start()):
            yield with_each(suffix, [_ordinal(int(x)) for x in _numbers_near(found[0], "")])
        else:
            yield with_each(found, _numbers_near(found[0], text[found.end() :]))
    for names in (kinds.MONTHS, kinds.WEEKDAYS, kinds.ORDINALS):
        if named := re.search(rf"\b({'|'.join(names)})\b", text):
            yield with_each(named, names)


def _numbers_near(number: str, after: str) -> list[str]:
    for words in (kinds.NUMBER_WORDS[2:], kinds.TENS):
        if number.lower() in (*words, "zero", "one"):
            at = words.index(number.lower()) if number.lower() in words else 0
            return sorted(words, key=lambda word: abs(words.index(word) - at))[:MAX_CHOICES]
    digits, places = re.sub(r"\D", "", number)[:300], len(number.partition(".")[2])
    value = int(digits)
    if re.fullmatch(r"(1\d|20)\d\d", number):
        size = 10 if after.startswith("s") else 3
        ahead = (-7, -6, -5) if value > 2010 else (1, 2, 4)  # A year to come is plainly wrong.
        return [str(value + size * step) for step in (-8, -4, -3, -2, -1, *ahead)]
    unit = 10 ** (len(digits) - len(digits.rstrip("0"))) if value else 1
    step = unit * max(1, round(value / unit / 8))
    most = (
        100 * 10**places
        if re.match(r"\s*(%|per ?cent)", after) and value <= 100 * 10**places
        else 10**301
    )
    most = 28 if any(month in after for month in kinds.MONTHS) else most
    near = [x for n in range(1, 9) for x in (value - n * step, value + n * step) if 0 < x <= most]
    comma = "," * ("," in number)
    return [
        f"{x // 10**places:{comma}}" + (f".{x % 10**places:0{places}}" if places else "")
        for x in near[:MAX_CHOICES]
    ]


def _ordinal(number: int) -> str:
    endings = {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{'th' if 10 < number % 100 < 14 else endings.get(number % 10, 'th')}"
