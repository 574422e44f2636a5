"""How much a phrase matters to its document: whether that defines it, stresses it or repeats it.

SQuAD cannot teach this, since its writers put a passage's topic into the question. The weights
are in the log-odds of `worth`, and were set by trial on the marked terms of several textbooks.
"""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence

from qg_jax.generation import english
from qg_jax.generation.answers.candidates import Phrase, children_of
from qg_jax.readers.documents.document import Document
from qg_jax.text.example import Token

_NAMING = (
    r"(?:called|termed|dubbed|labell?ed|(?:known|referred to) (?:\w+ly )?as|the (?:term|word)|"
    r"calls?(?: (?:this|it|them|these)(?: \w+)?)?|refers? to (?:this|it|them|these)(?: \w+)? as)"
)
_DEFINING = (
    r"(?:refers? to|means|denotes|(?:is|are|can be) defined as|(?:occur|exist|arise)s? when\w*|"
    r"consists? of|(?:states|holds|posits) that|involves|describes|measures|"
    r"(?:is|are) characterized by)"
)
CUE = re.compile(rf"(?i)\b(?:{_NAMING}|{_DEFINING}|is an? \w+(?: \w+)? (?:that|which|of))\b")
_NAMED = re.compile(rf"(?i)\b{_NAMING} (?:an? |the )?[\"“‘']?$")
_GLOSSED = re.compile(
    r"[\"”’']?(?:\s?[—–]\s?|: |, | \()"
    r"(?:an?|the|or|which(?:,| is| are| means| involves?| measures| refers)|"
    r"where|in which|whereby|that is|meaning|i\.e\.|(?:also|often|sometimes) (?:called|known))\b"
)
_INTRODUCED = re.compile(
    r"(?:\b(?:concept|idea|notion|principle|theory|process) of (?:an? |the )?|(?:, |\()or )$"
)
_ABBREVIATED = re.compile(r"[\"”’']? \([A-Z]{2,6}s?\)")
_ASIDE = r"[\"”’']?(?: \([^()]*\)|, [^,]{1,40},)?"
_IS_DEFINED = re.compile(rf"{_ASIDE} {_DEFINING}\b")
_IS_CLASSED = re.compile(rf"{_ASIDE} (?:is (?:an?|any|the|when)|are(?! \w+(?:ed|ing)\b))\b")
# Nouns that stand for nothing in particular.
_VAGUE = re.compile(
    r"(?:example|thing|way|kind|type|sort|lot|case|part|one|other|people|person|time|number|fact|"
    r"point|result|reason|question|answer|problem|idea|goal|difference|issue|step|chapter|section|"
    r"figure|table|page|book|exercise|line|following|rest|term|word|name|version|option|approach|"
    r"something|anything|everything|nothing|someone|anyone|everyone|today|year|day|sense|order)s?"
)
_POINTING = re.compile(
    "this|that|these|those|such|another|other|each|every|any|some|no|many|most|both|either|certain"
)
_MOST_WORDS, _EVERYDAY = 4, 10_000
_SAMPLE = 2_000_000
KEY = 3.0  # From this weight on, a phrase counts as a key term.


class KeyTerms:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._bold = {normal_form(term) for term in document.terms}
        headings = (document.text[slice(*span)] for span in document.asides)
        self._headings = {
            normal_form(x) for y in headings for x in re.split(r" and |[:,]", y[:200])
        }

    def weight(self, sentence: Sequence[Token], phrase: Phrase, text: str) -> float:
        """`text` is what the tokens' offsets refer to."""
        words, head = sentence[slice(*phrase.span)], sentence[phrase.head]
        term = normal_form(text[words[0].start : words[-1].end])
        before, after = text[sentence[0].start : words[0].start], text[words[-1].end :][:80]
        is_pointing = words[0].pos == "PRP$" or _POINTING.fullmatch(words[0].word)
        is_vague = _VAGUE.fullmatch(head.word) and not any(w.pos == "CD" for w in words[:-1])
        is_lead_in = not before and after.startswith(":")  # It is bold as a heading is.
        if term in self._bold and not is_pointing and not is_lead_in:
            return 5.0 + self._defined(sentence, phrase, before, after) / 2
        if is_pointing or (is_vague and term not in self._headings and not _NAMED.search(before)):
            return -2.5
        if not 0 < len(term.split()) <= _MOST_WORDS or head.pos == "CD" or head.ner == "DATE":
            return 0.0
        uses, rarest = self._uses[term], max(english.ranks().get(x, 10**5) for x in term.split())
        weight = self._defined(sentence, phrase, before, after)
        if not weight and len(words) == 1 and head.pos == "NNS" and rarest < _EVERYDAY:
            return -1.0  # As "Researchers" and "Firms" are, which anyone could guess.
        is_plain = not head.pos.startswith("NNP") and not re.search(r"_| (of|and) ", term)
        weight *= 1 if uses > 1 or (is_plain and _NAMED.search(before)) else 0.5
        is_specific = rarest > 4000 or " " in term
        weight += (0.6 if is_specific else 0.2) * min(math.log(max(uses, 1)), 2)
        is_common_noun = head.pos in ("NN", "NNS", "VBG") and uses > 1
        weight += is_common_noun * (0.7 * (" " in term) + 1.5 * (term in self._taken_up))
        return weight + (1.0 if term in self._headings else 0)

    def _defined(self, sentence: Sequence[Token], phrase: Phrase, before: str, after: str) -> float:
        head, first = sentence[phrase.head], sentence[phrase.span[0]]
        verbs = [token for token in sentence[: phrase.span[0]] if token.word == "called"]
        # Not as in "Gates called the firm".
        if _NAMED.search(before) and not (verbs and verbs[-1].pos == "VBD" and not verbs[-1].head):
            return 4.0
        is_subject = head.dep in ("nsubj", "nsubjpass")
        is_general = first.word != "the" and head.ner != "PERSON"
        if is_subject and _IS_DEFINED.match(after):
            is_bare = not is_general and len(range(*phrase.span)) == 2  # "The method measures"
            return 1.0 if is_bare else 4.0
        if is_subject and _IS_CLASSED.match(after):
            verb = phrase.head + head.head
            kinds = [i for i in children_of(sentence, verb) if sentence[i].dep == "attr"]
            # As in "a pump that runs on wind": a class, and what sets the term apart in it.
            is_narrowed = head.pos in ("NN", "NNS") and any(
                sentence[n].dep in ("relcl", "acl") and sentence[i + 1].word != ","
                for i in kinds
                for n in children_of(sentence, i)
                if n > i
            )
            return bool(kinds) * (3.5 if is_narrowed else 3.0 if is_general else 1.0)
        if _ABBREVIATED.match(after):
            return 2.5
        is_fronted = before in ("In ", "With ") and after.startswith(",") and head.pos == "NN"
        if (is_fronted and is_general) or _INTRODUCED.search(before):
            return 1.5
        return 2.0 * bool(_GLOSSED.match(after) and head.ner != "PERSON")

    @functools.cached_property
    def _taken_up(self) -> set[str]:
        """The words with which a sentence begins, if the one before has just brought them in."""
        text, found = self._document.text[:_SAMPLE], set[str]()
        for stop in re.finditer(r"[.?!][\"”]?\s+(?=[A-Z])", text):
            before = f" {' '.join(_stems(text[max(stop.start() - 60, 0) : stop.start()]))} "
            opening = normal_form(text[stop.end() : stop.end() + 60]).split()
            terms = (" ".join(opening[:n]) for n in range(_MOST_WORDS, 0, -1))
            found.update(itertools.islice((x for x in terms if f" {x} " in before), 1))
        return found

    @functools.cached_property
    def _uses(self) -> Counter[str]:
        words = _stems(self._document.text[:_SAMPLE])
        sizes = range(1, _MOST_WORDS + 1)
        return Counter(" ".join(words[i : i + n]) for n in sizes for i in range(len(words) - n + 1))


def normal_form(term: str) -> str:
    """Equal for "A Page Table" and "page tables"."""
    words = _stems(term)
    return " ".join(words[1:] if words[:1] in (["a"], ["an"], ["the"]) else words)


def _stems(text: str) -> list[str]:
    return re.findall(r"\w+", re.sub(r"(?<=\w\w[^\Wsiu])s\b", "", text.casefold()))
