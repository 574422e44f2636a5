"""Turns a model's lower-cased tokens into a question as a person would write it."""

import itertools
import re
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from qg_jax.generation import verbs
from qg_jax.generation.answers.candidates import head_of
from qg_jax.generation.copied import places_of
from qg_jax.readers.row import Span
from qg_jax.text import prose, treebank
from qg_jax.text.example import Token

_PAIRS = {"-lrb-": "-rrb-", "-lsb-": "-rsb-", "-lcb-": "-rcb-", "``": "''", "`": "'"}
_NOT_NAMES = {"O", "DATE", "TIME", "PERCENT", "MONEY", "QUANTITY", "ORDINAL", "CARDINAL"}
_STOPS = {",", ".", ";", ":", "?", "!", "--", "-", "..."}
_HALVES = {"ca": "can", "wo": "will", "sha": "shall", "n't": "not", "'re": "are", "'ve": "have"}
_HALVES |= {"'ll": "will", "'m": "am", "'d": "would"}
_STANDS_IN = re.compile(r"What (is one|was one|are those|were those) (that|which|whose|\w+ which) ")
_THING = re.compile(r"^\w{4,}ismo?$|^[a-z]\w+(\.(com|org|gov|net|io)$|_|::|<)")
_CONTRACTION = re.compile(
    r"(ca|wo|sha|ai|do|does|did|is|are|was|were|has|have|had|[cw]ould|should|must|need)n't"
    r"|(i|you|we|they|he|she|it|who|that|there)'(re|ve|ll|m|d)"
)


class Polisher(NamedTuple):
    casing: Mapping[str, str]  # Words, and pairs of words, that the training text capitalised.
    known: Container[str]  # The model's words.

    def __call__(self, words: Sequence[str], source: Sequence[Token], text: str) -> str:
        """`text` is what the source's offsets refer to. Without any word, the result is empty."""
        words = verbs.mended(_whole_words(_trimmed(_balanced(words)), source), source)
        places = places_of(words, source)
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
        is_symbol = len(token.word) == 1 and not opens  # As in "where A is the area".
        if token.pos.startswith("NNP") or not token.word[0].isalpha() or is_symbol:
            return True
        if not token.pos.startswith(("NN", "JJ", "FW", "UH")):
            return not opens and (in_run or token.word not in self.known)
        return not opens or token.ner not in _NOT_NAMES or token.word not in self.known


def with_its_question_word(question: str, source: Sequence[Token], answer: Span) -> str:
    """A creed, a web site or a name in code is asked for with "What", and not "Who"."""
    head = source[head_of(source, answer)]
    is_thing = _THING.search(head.word) and head.dep == "nsubj"
    return re.sub("^Who ", "What ", question) if is_thing else question


def with_its_kind(question: str, source: Sequence[Token], answer: Span, text: str) -> str:
    """For the answer "a flat boat", "What is one that floats" becomes "What kind of boat is"."""
    words = source[slice(*answer)]
    head = head_of(source, answer) - answer[0]
    is_narrowed = any(token.pos != "DT" for token in words[:head])
    if not _STANDS_IN.match(question) or not is_narrowed or words[head].pos not in ("NN", "NNS"):
        return question
    return f"What kind of {text[words[head].start : words[-1].end]}{question.removeprefix('What')}"


def _whole_words(words: Sequence[str], source: Sequence[Token]) -> list[str]:
    """Either half of "can't" or "we're" may be copied without the other. Calcium's Ca is none."""
    whole = {word for word, is_half in _halves([x.word for x in source]) if not is_half}
    return [
        word if is_half or (word.isalpha() and word in whole) else _HALVES.get(word, word)
        for word, is_half in _halves(words)
    ]


def _halves(words: Sequence[str]) -> list[tuple[str, bool]]:
    """Each word, and whether it makes a contraction with a neighbour."""
    pairs = ["".join(pair) for pair in itertools.pairwise(["", *words, ""])]
    return [(x, any(map(_CONTRACTION.fullmatch, pairs[i : i + 2]))) for i, x in enumerate(words)]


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
