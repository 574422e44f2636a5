"""Signs that a question is ungrammatical, from the roles that its words have in their sentence."""

import itertools
import re
from collections.abc import Iterator, Sequence

from qg_jax.generation.answers.candidates import ancestors, children_of, head_of
from qg_jax.generation.answers.faults import NAMING
from qg_jax.generation.copied import places_of
from qg_jax.generation.verbs import third_person
from qg_jax.readers.row import Span
from qg_jax.text.example import Token

_DO = {"do", "does", "did", "can", "could", "will", "would", "may", "might", "must", "should"}
_BE = {"is", "are", "was", "were"}
_AUXILIARIES = {*_DO, *_BE, "has", "have", "had"}
_NEEDS_NO_GAP = {"year", "years", "day", "date", "month", "time", "century", "decade", "way"}
_NAMES = {"called", "call", "named", "name", "termed", "term", "known"}
_STRANDED = ("of", "in", "on", "to", "for", "with", "from", "by", "as", "at", "into", "about")
_APPOSED = re.compile("city|town|state|island|concept|idea|principle|process|kind|type")
_JOINS = re.compile(
    "that|which|who|whom|whose|what|when|where|why|how|because|if|and|or|but|while|as|than|before|"
    "after|until|since|though|although|whether|once|unless|so"
)


def faults(question: str, sentence: Sequence[Token], answer: Span) -> Iterator[str]:
    words = re.findall(r"\w+(?:-\w+)*", question.casefold())
    places = places_of(words, sentence)
    if _has_two_main_verbs(words, places, sentence):
        yield "it has two main verbs"
    if _has_no_main_verb(words, places, sentence):
        yield "it has no main verb"
    if _lacks_preposition(words, sentence, head_of(sentence, answer)):
        yield "it lacks the answer's preposition"
    if _makes_a_setting_its_subject(words, places, sentence, head_of(sentence, answer)):
        yield "it gives the answer another role"
    if _has_no_gap(words, places, sentence):
        yield "it has no gap for the answer"
    tags = ["" if place is None else sentence[place].pos for place in places]
    if words[2:] and words[0] in ("what", "who"):
        is_participle = tags[1] == "VBN" and not words[1].endswith(("d", "t"))
        if is_participle or (words[1] in _BE and tags[2] == "VB"):
            yield "its verb has the wrong form"
    if {"do", "does", "did"} & {*words[1:2]} and any(
        pair[0] == "and" and tags[i + 1] in ("VBZ", "VBD") and not _opens_a_clause(words[1:i])
        for i, pair in enumerate(itertools.pairwise(words))
    ):
        yield "its verb has the wrong form"
    kept = {place for place in places if place is not None}
    roots = (i for i in kept if sentence[i].dep == "ROOT")
    joined = (n for i in roots for n in children_of(sentence, i) if sentence[n].dep == "conj")
    if any(i in kept and _subjects(sentence, i) & kept for i in joined):
        yield "it runs on into a second statement"


def _has_two_main_verbs(
    words: Sequence[str], places: Sequence[int | None], sentence: Sequence[Token]
) -> bool:
    """As "What makes it cheap is a part of it" has."""
    last = None
    for i, (word, place) in enumerate(zip(words, places, strict=True)):
        pos = "" if place is None else sentence[place].pos
        if i and _JOINS.fullmatch(word):
            last = None
        elif _is_finite(word, pos, words[:i]):
            between = places[(last or 0) + 1 : i]
            if last is not None and not _is_own_clause(place, between, words[last], sentence):
                return True
            last = i
    return False


def _opens_a_clause(words: Sequence[str]) -> bool:
    return any(_JOINS.fullmatch(word) and word not in ("and", "or") for word in words)


def _has_no_main_verb(
    words: Sequence[str], places: Sequence[int | None], sentence: Sequence[Token]
) -> bool:
    """As "How many barges to sell" has. Its verbs are all copied, and none has a tense."""
    tags = [None if place is None else sentence[place].pos for place in places]
    is_copied = None not in tags[2:] and (words[:1] == ["how"] or None not in tags[1:])
    verbs = {tag for tag in tags if tag and tag.startswith(("VB", "MD"))}
    is_bare = verbs == {"VBG"} or (verbs == {"VB"} and "to" in words)
    return is_copied and is_bare and not _AUXILIARIES & {*words}


def _is_finite(word: str, pos: str, before: Sequence[str]) -> bool:
    """`pos` is the word's tag in the sentence. After an auxiliary, it may have another role."""
    if word in ("do", "have") or (pos == "VBP" and word != "are"):
        return "to" not in before[-1:] and not _DO & {*before}
    if word == "had" or (pos == "VBD" and word not in _AUXILIARIES):
        return not (_AUXILIARIES - _DO) & {*before}
    return pos in ("VBZ", "MD") or (word in _AUXILIARIES and not pos.startswith("NN"))


def _is_own_clause(
    verb: int | None, between: Sequence[int | None], main: str, sentence: Sequence[Token]
) -> bool:
    """One that needs no word to open it, as in "the mill Ida sold" or "Who did Ida say left"."""
    if verb is None:
        return False
    verb += sentence[verb].head * sentence[verb].dep.startswith("aux")
    if sentence[verb].dep == "ccomp" and main in _DO:
        return True
    has_subject = bool(_subjects(sentence, verb) & {*between})
    return sentence[verb].dep in ("relcl", "ccomp", "acl") and has_subject


def _has_no_gap(
    words: Sequence[str], places: Sequence[int | None], sentence: Sequence[Token]
) -> bool:
    """As in "What did Ida sell barges", whose verb has its subject and its object already."""
    at = next((i for i, word in enumerate(words) if word in _AUXILIARIES), 0)
    if not at or words[0] not in ("what", "who") or _NEEDS_NO_GAP & {*words[1:at]}:
        return False
    if _NAMES & {*words} or any(_is_stranded(x, words, sentence) for x in _STRANDED):
        return False
    for i, word in enumerate(words[at + 2 :], at + 2):
        if _JOINS.fullmatch(word) and word != "and":
            break
        for verb in (n for n, x in enumerate(sentence) if x.lemma and word in (x.word, x.lemma)):
            if sentence[verb].dep != "relcl" and _subjects(sentence, verb) & {*places[at:i]}:
                parts = {sentence[n].dep: n for n in children_of(sentence, verb)}
                is_full = parts["dobj"] in places[i:] if "dobj" in parts else "auxpass" in parts
                return is_full and not {"xcomp", "ccomp", "oprd"} & parts.keys()
    return False


def _is_stranded(preposition: str, words: Sequence[str], sentence: Sequence[Token]) -> bool:
    """Whether the question has it without the word that follows it in the sentence."""
    followed = {*itertools.pairwise(token.word for token in sentence)}
    pairs = itertools.pairwise([*words, ""])
    return any(pair[0] == preposition and pair not in followed for pair in pairs)


def _subjects(sentence: Sequence[Token], verb: int) -> set[int]:
    return {i for i in children_of(sentence, verb) if "subj" in sentence[i].dep}


def _makes_a_setting_its_subject(
    words: Sequence[str], places: Sequence[int | None], sentence: Sequence[Token], head: int
) -> bool:
    """As "What taxes barges" does, from "In Oslo, the mayor taxes barges"."""
    above = [*ancestors(sentence, head)]
    at = next((i for i in above if sentence[i].pos.startswith("VB")), None)
    if at is None or sentence[head].dep != "pobj" or sentence[above[0]].dep != "prep":
        return False
    verb, opening = sentence[at], words[1:4]
    is_asked = {verb.word, verb.lemma, third_person(verb.lemma)} & {*opening}
    has_subject = _subjects(sentence, at) & {*above, *places} or {"do", "does", "did"} & {*opening}
    if not is_asked or has_subject or verb.lemma in ("be", *NAMING):
        return False
    return words[0] in ("what", "who", "which") and words[-1] not in _STRANDED


def _lacks_preposition(words: Sequence[str], sentence: Sequence[Token], head: int) -> bool:
    """As "What is the mayor elected" does, from "In Oslo, the mayor is elected"."""
    at = head + sentence[head].head
    if sentence[head].dep != "pobj" or not 0 <= at < len(sentence) or len(words) < 3:
        return False
    preposition, above = sentence[at], at + sentence[at].head
    is_bare = words[0] in ("what", "who") and words[1] in _AUXILIARIES
    names = preposition.word == "as" and above < at  # "It is known as X", but not "As X, it rules".
    if not is_bare or names or preposition.word == "by" or not 0 <= above < len(sentence):
        return False
    governor = sentence[above]
    if not {governor.word, governor.lemma} & {*words}:
        return False
    if governor.pos.startswith("NN"):  # "What is the city" asks rightly, of "the city of Oslo".
        is_lost = governor.dep.startswith("nsubj") and not _NAMES & {*words}
        return is_lost and words[-1] not in _STRANDED and not _APPOSED.fullmatch(governor.word)
    if not governor.pos.startswith("VB") or preposition.word == "of":
        return False
    return not _is_stranded(preposition.word, words, sentence)
