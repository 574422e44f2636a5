"""Makes a sentence stand alone, by putting what a pronoun stands for in its place."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from qg_jax.generation.answers.candidates import children_of
from qg_jax.readers.row import Span
from qg_jax.text.example import Token

_KINDS = {
    **dict.fromkeys(("he", "she", "him", "his", "her"), "person"),
    **dict.fromkeys(("it", "its"), "thing"),
    **dict.fromkeys(("they", "them", "their"), "plural"),
}
_SUBJECTS = ("nsubj", "nsubjpass")
_POINTERS = re.compile("this|these|those|such|that")
_MOST_WORDS = 6


class Worded(NamedTuple):
    """Tokens, and the text that their offsets refer to."""

    tokens: Sequence[Token]
    text: str


class Reading(NamedTuple):
    """A sentence as the model gets it."""

    worded: Worded
    replaced: int = 0  # The pronoun's index.
    added: int = 0  # How many more tokens its referent has.
    leans: bool = False  # Whether it still needs the text before it.

    def place_of(self, span: Span) -> Span:
        """For a span of the sentence's own tokens."""
        first, end = (edge + self.added * (edge > self.replaced) for edge in span)
        return first, end


def standing_alone(sentence: Worded, before: Worded | None) -> Reading:
    """Only the last sentence's subject is taken for a referent, and only if it agrees."""
    tokens = sentence.tokens
    if any(_points_back(tokens, i) for i in range(len(tokens))):
        return Reading(sentence, leans=True)
    at = next((i for i in range(len(tokens)) if _needs_a_referent(tokens, i)), None)
    if at is None:
        return Reading(sentence)
    referent = before and _subject(before)
    kind = _KINDS[tokens[at].word]
    # After "The firm built a mill", "It was sold" may well be said of the mill.
    has_rival = before and tokens[at].dep == "nsubjpass" and kind in _object_kinds(before.tokens)
    if not referent or _kind(referent.tokens) != kind or has_rival:
        return Reading(sentence, leans=tokens[at].dep in _SUBJECTS)
    worded = _spliced(sentence, at, referent)
    return Reading(worded, at, len(worded.tokens) - len(tokens))


def _points_back(tokens: Sequence[Token], i: int) -> bool:
    """As the subject does in "This is why" and "These rules apply"."""
    token = tokens[i]
    if token.pos not in ("DT", "JJ", "PDT") or not _POINTERS.fullmatch(token.word):
        return False
    head = i if token.dep in _SUBJECTS else i + token.head
    return _is_main_subject(tokens, head)


def _is_main_subject(tokens: Sequence[Token], i: int) -> bool:
    verb = i + tokens[i].head if 0 <= i < len(tokens) else -1
    return 0 <= verb < len(tokens) and tokens[i].dep in _SUBJECTS and not tokens[verb].head


def _needs_a_referent(tokens: Sequence[Token], i: int) -> bool:
    """One that nothing before it in its own sentence can be."""
    token = tokens[i]
    if token.word not in _KINDS or not token.pos.startswith("PRP"):
        return False
    verb = i + token.head
    if token.word == "it" and token.dep == "nsubj" and tokens[verb].lemma in ("be", "seem", "take"):
        roles = {tokens[n].dep for n in children_of(tokens, verb)}
        if roles & {"xcomp", "ccomp"}:  # As in "It is hard to say".
            return False
    if token.dep in _SUBJECTS and _is_main_subject(tokens, i):
        return not any(t.dep in _SUBJECTS and t.pos.startswith("NN") for t in tokens[:i])
    nouns = [n for n in range(i) if tokens[n].pos.startswith("NN") and tokens[n].dep != "compound"]
    if token.dep == "dobj":  # A verb's own subject would be "itself".
        nouns = [n for n in nouns if n + tokens[n].head != verb]
    is_early = not any(t.dep in _SUBJECTS for t in tokens[:i]) and token.dep != "poss"
    return not nouns and not is_early


def _subject(sentence: Worded) -> Worded | None:
    tokens = sentence.tokens
    head = next((i for i in range(len(tokens)) if _is_main_subject(tokens, i)), None)
    if head is None or not tokens[head].pos.startswith("NN"):
        return None
    roles = {tokens[i].dep for i in children_of(tokens, head)}
    first = head
    while children := [i for i in children_of(tokens, first) if i < first]:
        first = children[0]
    words = tokens[first : head + 1]
    is_plain = not roles & {"conj", "prep"} and not _POINTERS.fullmatch(words[0].word)
    return Worded(words, sentence.text) if is_plain and len(words) <= _MOST_WORDS else None


def _object_kinds(tokens: Sequence[Token]) -> set[str]:
    objects = (i for i, x in enumerate(tokens) if x.dep == "dobj" and x.pos.startswith("NN"))
    return {_kind(tokens[i : i + 1]) for i in objects}


def _kind(words: Sequence[Token]) -> str:
    if words[-1].pos in ("NNS", "NNPS"):
        return "plural"
    return "person" if words[-1].ner == "PERSON" else "thing"


def _spliced(sentence: Worded, at: int, referent: Worded) -> Worded:
    (tokens, text), pronoun, words = sentence, sentence.tokens[at], list(referent.tokens)
    name, shift = referent.text[words[0].start : words[-1].end], pronoun.start - words[0].start
    words = [
        w._replace(start=w.start + shift, end=w.end + shift, opens_sentence=False) for w in words
    ]
    if not words[0].pos.startswith("NNP") and name[1:2] == name[1:2].lower():
        name = (name[0].upper() if pronoun.capital else name[0].lower()) + name[1:]
    words[0] = words[0]._replace(capital=name[0].isupper(), opens_sentence=pronoun.opens_sentence)
    head = len(words) - 1
    if pronoun.pos == "PRP$":
        mark, end = "'" if words[-1].pos == "NNS" else "'s", words[-1].end
        words.append(Token(mark, end, end + len(mark), False, "POS", "O", -1, False, "case"))
        name += mark
    added, longer = len(words) - 1, len(name) - (pronoun.end - pronoun.start)

    def moved(i: int) -> int:
        return i + (head if i == at else added * (i > at))

    others = [
        t._replace(
            start=t.start + longer * (i > at),
            end=t.end + longer * (i > at),
            head=moved(i + t.head) - moved(i),
        )
        for i, t in enumerate(tokens)
    ]
    words[head] = words[head]._replace(head=others[at].head, dep=pronoun.dep)
    text = text[: pronoun.start] + name + text[pronoun.end :]
    return Worded([*others[:at], *words, *others[at + 1 :]], text)
