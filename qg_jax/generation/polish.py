"""Turns a model's lower-cased tokens into a question as a person would write it."""

import itertools
import re
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from qg_jax.text import prose, treebank
from qg_jax.text.example import Token

_PAIRS = {"-lrb-": "-rrb-", "-lsb-": "-rsb-", "-lcb-": "-rcb-", "``": "''", "`": "'"}
_NOT_NAMES = {"O", "DATE", "TIME", "PERCENT", "MONEY", "QUANTITY", "ORDINAL", "CARDINAL"}
_STOPS = {",", ".", ";", ":", "?", "!", "--", "-", "..."}
_HALVES = {"ca": "can", "wo": "will", "sha": "shall", "n't": "not", "'re": "are", "'ve": "have"}
_HALVES |= {"'ll": "will", "'m": "am", "'d": "would"}
_CONTRACTION = re.compile(
    r"(ca|wo|sha|ai|do|does|did|is|are|was|were|has|have|had|[cw]ould|should|must|need)n't"
    r"|(i|you|we|they|he|she|it|who|that|there)'(re|ve|ll|m|d)"
)
_OPENS_A_CLAUSE = {"that", "who", "which", "whose", "when", "where", "because", "if", "while"}
# Verbs that the model writes of itself.
_BASE_FORMS = re.compile(
    "have|do|say|believe|think|use|make|get|take|go|come|become|call|want|need|mean|claim|feel|"
    "find|give|begin|start|happen|occur|consider|describe|help|try|cause|know|see|receive"
)


class Polisher(NamedTuple):
    casing: Mapping[str, str]  # Words, and pairs of words, that the training text capitalised.
    known: Container[str]  # The model's words.

    def __call__(self, words: Sequence[str], source: Sequence[Token], text: str) -> str:
        """`text` is what the source's offsets refer to. Without any word, the result is empty."""
        words = _with_base_form(_whole_words(_trimmed(_balanced(words))), source)
        words = _with_agreement(words, source)
        places = [_place(words, i, source) for i in range(len(words))]
        question = ""
        for i, (word, place) in enumerate(zip(words, places, strict=True)):
            if i and place and places[i - 1] == place - 1:  # Copied together, so spaced as there.
                is_spaced = source[place - 1].end < source[place].start
            else:
                is_spaced = bool(i) and words[i - 1] not in prose.HUGS_NEXT
            question += " " if is_spaced and not prose.HUGS_LAST.fullmatch(word) else ""
            question += self._spelling(words, i, source, places, text)
        return re.sub(r"^\W*\w", lambda found: found[0].upper(), question) + "?" if words else ""

    def _spelling(
        self,
        words: Sequence[str],
        i: int,
        source: Sequence[Token],
        places: Sequence[int | None],
        text: str,
    ) -> str:
        word, place = words[i], places[i]
        if word in _PAIRS or word in _PAIRS.values():
            return treebank.plain(word)
        if place is not None:
            token = source[place]
            written = text[token.start : token.end]
            in_run = place + 1 in places[i + 1 : i + 2]  # As "The" is, in "The Hague".
            if written != written.capitalize() or self._is_name(source, place, in_run):
                return written
        for first in range(max(i - 1, 0), i + 1):
            if " " in (pair := " ".join(words[first : first + 2])) and pair in self.casing:
                return self.casing[pair].split(" ")[i - first]
        return self.casing.get(word, {"i": "I", "--": "–"}.get(word, word))

    def _is_name(self, source: Sequence[Token], place: int, in_run: bool) -> bool:
        """Whether a capital belongs to the word, and not to the start of a sentence or a title."""
        token = source[place]
        opens = token.opens_sentence or (place > 0 and source[place - 1].word in ("``", "`", ":"))
        if token.pos.startswith("NNP") or not token.word[0].isalpha():
            return True
        if not token.pos.startswith(("NN", "JJ", "FW", "UH")):
            return not opens and (in_run or token.word not in self.known)
        return not opens or token.ner not in _NOT_NAMES or token.word not in self.known


def finished(question: str) -> str:
    """For a model that writes ordinary text."""
    return re.sub(r"^\W*\w", lambda found: found[0].upper(), question.rstrip(" ?.,;:!")) + "?"


def _place(words: Sequence[str], i: int, source: Sequence[Token]) -> int | None:
    """Where the source has the word, best among the same neighbours, and else in lower case."""

    def fit(place: int) -> tuple[int, bool]:
        sides = [d for d in (-1, 1) if 0 <= i + d < len(words) and 0 <= place + d < len(source)]
        return sum(words[i + d] == source[place + d].word for d in sides), not source[place].capital

    return max(
        (n for n, token in enumerate(source) if token.word == words[i]), key=fit, default=None
    )


def _whole_words(words: Sequence[str]) -> list[str]:
    """Either half of "can't" or "we're" may be copied without the other."""
    pairs = ["".join(pair) for pair in itertools.pairwise(["", *words, ""])]
    return [
        word if any(map(_CONTRACTION.fullmatch, pairs[i : i + 2])) else _HALVES.get(word, word)
        for i, word in enumerate(words)
    ]


def _with_base_form(words: list[str], source: Sequence[Token]) -> list[str]:
    """After "did" and its subject, a copied verb loses its ending: "did Ida sell", not "sold"."""
    start = next((i for i, word in enumerate(words) if word in ("do", "does", "did")), len(words))
    if words[1:2] in (["is"], ["are"], ["was"], ["were"]):  # A later "does" is a verb of its own.
        return words
    bases = {token.lemma for token in source} - {"be"}
    for i in range(start + 2, len(words)):
        place = _place(words, i, source)
        token = None if place is None else source[place]
        is_verb = token is None and (words[i] in bases or _BASE_FORMS.fullmatch(words[i]))
        if is_verb or words[i] in _OPENS_A_CLAUSE or (token and token.pos in ("VB", "VBP", "MD")):
            break
        is_modifier = token and token.dep in ("amod", "acl", "compound")
        if token and token.pos in ("VBD", "VBZ", "VBN") and token.lemma and not is_modifier:
            return [*words[:i], token.lemma, *words[i + 1 :]] if token.lemma != "be" else words
    return words


def _with_agreement(words: list[str], source: Sequence[Token]) -> list[str]:
    """As a subject, "who" or "what" is singular: "What carries", where the source has "carry"."""
    for i in range(1, len(words) if words[:1] in (["who"], ["what"]) else 0):
        place = _place(words, i, source)
        if place is None or not source[place].pos.startswith("RB"):
            is_plural = place is not None and source[place].pos == "VBP"
            if is_plural and words[i] not in ("am", "are", "do", "have") and words[i].isalpha():
                stem = re.sub(r"(?<=[^aeiou])y$", "ie", re.sub("([sxzo]|[cs]h)$", r"\1e", words[i]))
                return [*words[:i], f"{stem}s", *words[i + 1 :]]
            break
    return words


def _balanced(words: Sequence[str]) -> list[str]:
    """Without brackets and quotes that lack their partner, or that hold nothing."""
    opened: list[int] = []
    stray = set()
    for i, word in enumerate(words):
        if word in _PAIRS:
            opened.append(i)
        elif opened and word == _PAIRS[words[opened[-1]]]:
            if opened.pop() == i - 1:
                stray |= {i - 1, i}
        elif word in _PAIRS.values() and not (word == "'" and i and words[i - 1].endswith("s")):
            stray.add(i)
    return [word for i, word in enumerate(words) if i not in stray and i not in opened]


def _trimmed(words: Sequence[str]) -> list[str]:
    """One question: no stop at either end or after another, and no question mark inside."""
    kept: list[str] = []
    for word in words:
        if word != "?" and not (word in _STOPS and (not kept or kept[-1] in _STOPS)):
            kept.append(word)
    return kept[:-1] if kept and kept[-1] in _STOPS else kept
