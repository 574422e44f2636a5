"""Signs that a question cannot be used as it stands, read off its sentence's parse.

Their costs are in the log-odds of an answer's worth. They were set by trial, on model-labelled
questions about other texts than the model card's.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from qg_jax.generation import english, grammar, verbs
from qg_jax.generation.answers.candidates import ancestors, children_of, head_of
from qg_jax.generation.answers.faults import DEMONSTRATIVES, NAMING, is_bare_definite, points_back
from qg_jax.readers.row import Span
from qg_jax.text.example import Token
from qg_jax.text.placeholders import NO_ENTITY
from qg_jax.text.prose import UNWRITTEN

COSTS = {
    "its sentence is a fragment": 2.0,
    "its sentence starts in the middle": 4.0,
    "its sentence points to the page": 4.0,
    "its sentence has a formula": 1.5,
    "its sentence has code": 1.5,
    "its sentence has a reading": 1.5,
    "its sentence is a command": 4.0,
    "its sentence continues another": 1.5,
    "the answer is in a subordinate clause": 2.5,
    "the answer is in a condition": 4.0,
    "the answer only qualifies a noun": 4.0,
    "the answer is a part of a name": 2.5,
    "the answer is a bare number": 3.0,
    "the answer is in an aside": 3.0,
    "the answer is a part of a phrase": 3.0,
    "the answer is a bare definite": 3.0,
    "the answer points to the text": 3.0,
    "the answer is a quality": 3.0,
    "the answer is a symbol": 2.0,
    "the answer counts the author's points": 5.0,
    "the answer is a label": 8.0,
    "it has a pronoun": 3.0,
    "it repeats a word": 3.0,
    "it is vague": 1.5,
    "it is very vague": 4.0,
    "it has a bare definite": 1.0,
    "it has a noun that points back": 3.0,
    "it has a noun of the answer": 3.0,
    "it lacks the answer's noun": 6.0,
    "it asks for another kind of thing": 4.0,
    "it cuts a list short": 4.0,
    "it cuts a name short": 3.0,
    "it lacks the answer's verb": 3.0,
    "it lacks a negation": 6.0,
    "it lacks a subject or an object": 2.0,
    "it joins words that do not belong together": 2.0,
    "it has two main verbs": 6.0,
    "it lacks the answer's preposition": 6.0,
    "it gives the answer another role": 5.0,
    "it has no gap for the answer": 6.0,
    "its verb has the wrong form": 6.0,
    "it runs on into a second statement": 4.0,
    "it has no main verb": 6.0,
    "it asks twice": 6.0,
    "it asks nothing": 8.0,
    "it lacks a character": 8.0,
}
_SUBJECTS = ("nsubj", "nsubjpass")
_ARGUMENTS = (*_SUBJECTS, "dobj", "ccomp", "xcomp")
_CONTENT = ("NN", "VB", "JJ", "CD")
_NEGATIONS = {"not", "never", "no", "cannot", "t"}
_PERSONAL = ("it", "they", "he", "she", "him", "them", "we", "us", "our", "you", "i", "my")
_PRONOUNS = {*DEMONSTRATIVES, *_PERSONAL}
_ASKS = re.compile("wh(at|ich|o|om|ose|en|ere|y)|how")
_NO_PERSON = ("LAW", "WORK_OF_ART", "EVENT", "PRODUCT", "LANGUAGE", "DATE")
# Neither needs a referent: the country, and a pronoun that its own clause explains.
_NO_PRONOUN = re.compile(r"\bUS\b|\bthose (that|who|which|in which)\b")
_COMMON_WORDS = 400


def cost(faults: Iterator[str]) -> float:
    return sum(COSTS[fault] for fault in sorted({*faults}))


def of_wording(question: str) -> Iterator[str]:
    words = _words(question)
    if _PRONOUNS & {*re.findall(r"\w+", _NO_PRONOUN.sub("", question).lower())}:
        yield "it has a pronoun"
    if not any(map(_ASKS.fullmatch, words)):
        yield "it asks nothing"
    if words[:1] in (["what"], ["who"]) and words[-1] == "what":
        yield "it asks twice"
    if UNWRITTEN in question:
        yield "it lacks a character"
    telling = {word for word in words if english.ranks().get(word, _COMMON_WORDS) >= _COMMON_WORDS}
    yield from ["it is vague", "it is very vague"][: max(3 - len(telling), 0)]


def of_question(question: str, sentence: Sequence[Token], answer: Span) -> Iterator[str]:
    """Where it departs from its sentence."""
    # "Who sells" takes its verb from "Merchants sell".
    plurals = {verbs.third_person(x.word): x.word for x in sentence if x.pos == "VBP"}
    uses = Counter(word for x in sentence for word in _words(x.word))
    words = [word if uses[word] else plurals.get(word, word) for word in _words(question)]
    head, asked = head_of(sentence, answer), {*words}
    found = {i for i, x in enumerate(sentence) if x.lemma in asked or x.word in asked}
    found |= {i for i, x in enumerate(sentence) if _is_compound(x.word, asked)}
    kept = found | {*range(*answer)}
    if any(n > max(uses[word], 1) for word, n in Counter(words).items() if len(word) > 3):
        yield "it repeats a word"
    end = head if words[1:3] == ["kind", "of"] else answer[1]
    if any(sentence[i].pos.startswith("NN") for i in found & {*range(answer[0], end)}):
        yield "it has a noun of the answer"
    noun = head + sentence[head].head
    if sentence[head].dep == "poss" and noun not in found:
        yield "it lacks the answer's noun"
    if _asks_for_another_kind(words, sentence, answer):
        yield "it asks for another kind of thing"
    verb = _nearest(sentence, head, ("VB",))
    if verb is not None and verb not in kept and not _is_light(sentence[verb]):
        yield "it lacks the answer's verb"
    copied = _copied(words, sentence, head)
    negated = {i + token.head for i, token in enumerate(sentence) if token.dep == "neg"}
    if negated & {verb, *copied} and not asked & _NEGATIONS:
        yield "it lacks a negation"
    for i in copied:
        lost = (sentence[n] for n in children_of(sentence, i) if n not in kept)
        if any(x.dep in _ARGUMENTS and x.pos != "WDT" for x in lost):
            yield "it lacks a subject or an object"
        above = _nearest(sentence, i, _CONTENT)
        if above is not None and above not in kept and not _is_light(sentence[above]):
            yield "it joins words that do not belong together"
        if is_bare_definite(sentence, i):
            yield "it has a bare definite"
        is_noun, own = sentence[i].pos.startswith("NN"), children_of(sentence, i)
        if is_noun and any(points_back(sentence, n) for n in own):
            yield "it has a noun that points back"
        is_item = is_noun and sentence[i].dep == "conj"
        if is_item and i + sentence[i].head in copied and not {"and", "or", "but"} & asked:
            yield "it cuts a list short"
        if _is_cut_from_its_name(sentence, i, kept):
            yield "it cuts a name short"
    yield from grammar.faults(question, sentence, answer)


def _asks_for_another_kind(words: Sequence[str], sentence: Sequence[Token], answer: Span) -> bool:
    """As "Who" does for a treaty, and "When" for a plan."""
    own, before = sentence[slice(*answer)], sentence[max(answer[0] - 1, 0)].word
    kinds = {token.ner for token in own} - {NO_ENTITY}
    head = sentence[head_of(sentence, answer)]
    if words[:1] == ["who"]:
        return bool(kinds) and kinds <= {*_NO_PERSON}
    if words[:1] == ["where"]:  # Not "in practice" or "in open lobbying".
        return head.pos in ("NN", "VBG") and not kinds and own[0].pos not in ("DT", "PRP$")
    if words[:1] == ["when"] and before == "in":
        return not kinds & {"DATE", "TIME", "EVENT", "CARDINAL"}
    counted = (x for x in sentence if words[:2] == ["how", "many"] and [x.word] == words[2:3])
    return any(x.pos == "NN" and x.dep != "compound" for x in counted)


def _is_compound(word: str, asked: set[str]) -> bool:
    """Whether the question has all the parts of a word such as "well-known"."""
    parts = _words(word)
    return parts not in ([], [word]) and {*parts} <= asked


def _is_cut_from_its_name(sentence: Sequence[Token], i: int, kept: set[int]) -> bool:
    """As "War" is from "World War I". A person may go by a first name."""
    word, after = sentence[i], sentence[i + 1 : i + 2]
    is_name = word.pos.startswith("NNP") and word.ner not in ("PERSON", NO_ENTITY)
    goes_on = any(x.ner == word.ner and x.capital and x.word.isalpha() for x in after)
    return is_name and goes_on and i + 1 not in kept


def _copied(words: Sequence[str], sentence: Sequence[Token], start: int) -> set[int]:
    """The content words that the question took. Of equal ones, the nearest to the last taken."""
    places = [start]
    for word in words:
        equal = (
            i
            for i, x in enumerate(sentence)
            if word in (x.word, x.lemma) and x.pos.startswith(_CONTENT)
            if x.lemma not in ("be", "do")
        )
        places += sorted(equal, key=lambda i: abs(i - places[-1] - 1))[:1]
    return {*places[1:]}


def _is_light(token: Token) -> bool:
    """A verb that a question can do without."""
    return token.lemma in ("be", *NAMING)


def _nearest(sentence: Sequence[Token], i: int, tags: tuple[str, ...]) -> int | None:
    return next((n for n in ancestors(sentence, i) if sentence[n].pos.startswith(tags)), None)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
