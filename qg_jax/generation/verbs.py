"""Mends the verbs of a model that copies words, and so cannot change their form."""

import itertools
import re
from collections.abc import Sequence

from qg_jax.generation.answers.candidates import ancestors, children_of
from qg_jax.generation.copied import place_of, places_of
from qg_jax.text.example import Token

_BE, _DO = ("is", "are", "was", "were"), {"VBZ": "does", "VBP": "do", "VBD": "did", "VBN": "did"}
_MODIFIERS, _NAMED = ("amod", "acl", "compound"), ("called", "named", "termed", "as")
_PLURALS = {"is": "are", "was": "were", "does": "do"}
_SINGULARS = {plural: singular for singular, plural in _PLURALS.items()}
_OPENS_A_CLAUSE = {"that", "who", "which", "whose", "when", "where", "because", "if", "while"}
# Verbs that the model writes of itself.
_BASE_FORMS = re.compile(
    "have|do|say|believe|think|use|make|get|take|go|come|become|call|want|need|mean|claim|feel|"
    "find|give|begin|start|happen|occur|consider|describe|help|try|cause|know|see|receive"
)
# Between a subject and an object, these ask something of their own, or are no verbs.
_NO_SWAP = re.compile(
    "do|say|believe|think|call|name|consider|and|or|not|an?|the|of|in|on|at|to|for|from|with|by|as"
)


def mended(words: list[str], source: Sequence[Token]) -> list[str]:
    forms = _with_auxiliary, _with_base_form, _with_joined_base_forms, _with_passive, agreeing
    for mend in (_with_own_verb, *forms):
        words = mend(words, source)
    return words


def agreeing(words: list[str], source: Sequence[Token]) -> list[str]:
    """As many words, of which the first verb has its subject's number."""
    return _with_number(_with_agreement(words, source), source)


def third_person(base: str) -> str:
    stem = re.sub(r"(?<=[^aeiou])y$", "ie", re.sub("([sxzo]|[cs]h)$", r"\1e", base))
    return "has" if base == "have" else f"{stem}s"


def _with_own_verb(words: list[str], source: Sequence[Token]) -> list[str]:
    """Between a copied subject and its object, "did Ida buy the mill" gets the source's "sell"."""
    at = next((i for i, word in enumerate(words) if word in _DO.values()), len(words))
    places = places_of(words, source)
    said = {form for token in source for form in (token.word, token.lemma)}
    for i in range(at + 2, len(words) - 1):
        before, after = places[i - 1], places[i + 1]
        is_new = words[i].isalpha() and words[i] not in said and not _NO_SWAP.fullmatch(words[i])
        if not is_new or before is None or after is None:
            continue
        left, right = ([x, *ancestors(source, x)] for x in (before, after))
        for object_, verb in itertools.pairwise(right):
            parts = {source[n].dep: n for n in children_of(source, verb)}
            if {"prt", "neg"} & parts.keys():  # "Lose" may rightly stand for "give up".
                break
            is_framed = parts.get("nsubj") in {*left} & {*places[at:i]} and object_ in places[i:]
            is_lost = source[verb].lemma and not {source[verb].word, source[verb].lemma} & {*words}
            if source[object_].dep == "dobj" and is_framed and is_lost:
                return [*words[:i], source[verb].lemma, *words[i + 1 :]]
    return words


def _with_auxiliary(words: list[str], source: Sequence[Token]) -> list[str]:
    """Before a copied subject and its verb stands the auxiliary that their voice needs.

    "What was the state launched" gets "did", and "When did the treaty signed" gets "was".
    """
    at = next((i for i, word in enumerate(words) if word in (*_BE, *_DO.values())), len(words))
    places = places_of(words, source)
    verbs = (i for i, x in enumerate(places) if i > at and x is not None and _is_verb(source[x]))
    i = next(verbs, at)
    verb = places[i] if i > at + 1 and not _OPENS_A_CLAUSE & {*words[at:i]} else None
    if verb is None or source[verb].pos not in _DO or source[verb].lemma == "be":
        return words
    parts = {source[n].dep: n for n in children_of(source, verb)}
    subject = parts.get("nsubj", parts.get("nsubjpass"))
    if subject is None or not _leads(subject, places[at + 1 : i], source):
        return words
    right = words[at]
    if "auxpass" in parts and right not in _BE and source[parts["auxpass"]].word in _BE:
        right = source[parts["auxpass"]].word
    elif "nsubj" in parts and right != "did" and source[verb].dep in ("ROOT", "conj"):
        # "When was the mill opened" is sound, though its source has "The mill opened".
        is_passive = source[verb].pos in ("VBD", "VBN") and not {"dobj", "ccomp"} & parts.keys()
        if right not in _BE or not (is_passive or words[-1] in _NAMED):
            right = _DO[source[verb].pos]
    return [*words[:at], right, *words[at + 1 :]]


def _is_verb(token: Token) -> bool:
    return token.pos.startswith(("VB", "MD")) and token.dep not in _MODIFIERS


def _leads(subject: int, places: Sequence[int | None], source: Sequence[Token]) -> bool:
    """Whether it heads those words. "Ida" does not, in "the name of the firm Ida"."""
    if subject not in places:
        return False
    before = (None if x is None else source[x] for x in places[: places.index(subject)])
    return all(x and x.pos != "IN" and x.head > 0 for x in before)


def _with_passive(words: list[str], source: Sequence[Token]) -> list[str]:
    """The "was" that "Who given the prize" lost. With the agent as its answer, it needs none."""
    verb = place_of(words, 1, source) if words[1:] and words[0] in ("who", "what") else None
    parts = {} if verb is None else {source[n].dep: source[n] for n in children_of(source, verb)}
    if "auxpass" not in parts or "nsubjpass" not in parts or parts["nsubjpass"].word in words:
        return words
    be = {"is": "is", "are": "is", "was": "was", "were": "was"}.get(parts["auxpass"].word)
    has_object = words[2:3] in (["the"], ["a"], ["an"]) and "dobj" not in parts
    is_active = has_object or ("agent" in parts and "by" not in words)
    return [words[0], be, *words[1:]] if be and not is_active else words


def _with_base_form(words: list[str], source: Sequence[Token]) -> list[str]:
    """After "did" and its subject, a copied verb loses its ending: "did Ida sell", not "sold"."""
    start = next((i for i, word in enumerate(words) if word in ("do", "does", "did")), len(words))
    if words[1:] and words[1] in _BE:  # A later "does" is a verb of its own.
        return words
    bases = {token.lemma for token in source} - {"be"}
    for i in range(start + 2, len(words)):
        place = place_of(words, i, source)
        token = None if place is None else source[place]
        is_verb = token is None and (words[i] in bases or _BASE_FORMS.fullmatch(words[i]))
        if is_verb or words[i] in _OPENS_A_CLAUSE or (token and token.pos in ("VB", "VBP", "MD")):
            break
        is_modifier = place is not None and _is_modifier(source, place)
        if token and token.pos in ("VBD", "VBZ", "VBN") and token.lemma and not is_modifier:
            return [*words[:i], token.lemma, *words[i + 1 :]] if token.lemma != "be" else words
    return words


def _is_modifier(source: Sequence[Token], i: int) -> bool:
    """As both words are in "the incoming and reflected sounds"."""
    own = next((n for n in (i, *ancestors(source, i)) if source[n].dep != "conj"), i)
    return source[own].dep in _MODIFIERS


def _with_joined_base_forms(words: list[str], source: Sequence[Token]) -> list[str]:
    """A second verb of the same subject loses its ending too: "did Ida sail and lose"."""
    at = next((i for i, word in enumerate(words) if word in (*_BE, *_DO.values())), 0)
    if not words or words[at] not in _DO.values():
        return words
    words, places = [*words], places_of(words, source)
    for i, place in enumerate(places[at + 3 :], at + 3):
        if _OPENS_A_CLAUSE & {*words[at:i]}:
            break
        if place is None or words[i - 1] not in ("and", "or", "but"):
            continue
        verb, first = source[place], source[next(ancestors(source, place), place)]
        is_joined = verb.dep == "conj" and first.dep == "ROOT" and first.lemma in words[at + 2 : i]
        if is_joined and verb.pos in ("VBD", "VBZ") and verb.lemma not in ("", "be"):
            words[i] = verb.lemma
    return words


def _with_agreement(words: list[str], source: Sequence[Token]) -> list[str]:
    """As a subject, "who" or "what" is singular: "What carries", where the source has "carry"."""
    for i in range(1, len(words) if words[:1] in (["who"], ["what"]) else 0):
        place = place_of(words, i, source)
        if place is None or not source[place].pos.startswith("RB"):
            is_plural = place is not None and source[place].pos == "VBP"
            if is_plural and words[i] not in ("am", "are", "do", "have") and words[i].isalpha():
                return [*words[:i], third_person(words[i]), *words[i + 1 :]]
            if is_plural and words[i] in ("do", "have") and _is_before_its_verb(words, i, source):
                return [*words[:i], third_person(words[i]), *words[i + 1 :]]
            break
    return words


def _is_before_its_verb(words: Sequence[str], i: int, source: Sequence[Token]) -> bool:
    """As the auxiliary is in "Who have left", and is not in "What have the guilds left"."""
    i += 1 + (words[i + 1 : i + 2] in (["not"], ["n't"]))
    place = place_of(words, i, source) if i < len(words) else None
    return place is not None and source[place].pos in ("VB", "VBN") and _is_verb(source[place])


def _with_number(words: list[str], source: Sequence[Token]) -> list[str]:
    """The auxiliary agrees with a copied subject after it: "What are the locks made of"."""
    places = places_of(words, source)[2:]
    subjects = (x for x in places if x is not None and source[x].dep.startswith("nsubj"))
    subject = next(subjects, None)
    if subject is None or words[0] not in ("what", "where", "when", "why", "how"):
        return words
    verb = subject + source[subject].head
    is_joined = any(source[i].dep == "conj" for i in children_of(source, subject))
    is_main = 0 <= verb < len(source) and source[verb].dep == "ROOT"
    if is_joined or not is_main or not _leads(subject, places, source):
        return words
    # The source's own verb overrules the noun's tag, as in "Economics is" and "The staff are".
    own = [source[i] for i in (verb, *children_of(source, verb))]
    said = {x.word if x.word in _BE else x.pos for x in own if x.dep in ("ROOT", "aux", "auxpass")}
    if source[subject].pos == "NNS" and not said & {"is", "was", "VBZ"}:
        return [words[0], _PLURALS.get(words[1], words[1]), *words[2:]]
    if source[subject].pos == "NN" and not said & {"are", "were", "VBP"}:
        return [words[0], _SINGULARS.get(words[1], words[1]), *words[2:]]
    return words
