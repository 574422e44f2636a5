"""Signs that a question cannot be used as it stands, read off its sentence's parse.

Their costs are in the log-odds of an answer's worth. They were set by trial, on model-labelled
questions about other texts than the model card's.
"""

import re
from collections.abc import Iterator, Sequence

from qg_jax.generation import english, grammar
from qg_jax.generation.answers.candidates import children_of, head_of
from qg_jax.readers.row import Span
from qg_jax.text.example import Token
from qg_jax.text.prose import UNWRITTEN

COSTS = {
    "its sentence is a fragment": 2.0,
    "its sentence starts in the middle": 4.0,
    "its sentence points to the page": 3.0,
    "its sentence has a formula": 1.5,
    "the answer is in a subordinate clause": 2.0,
    "the answer only qualifies a noun": 1.5,
    "the answer is in an aside": 3.0,
    "the answer is a part of a phrase": 3.0,
    "the answer is a bare definite": 3.0,
    "the answer is a label": 8.0,
    "it has a pronoun": 3.0,
    "it repeats a word": 3.0,
    "it is vague": 2.5,
    "it is very vague": 3.0,
    "it has a bare definite": 1.5,
    "it has a noun of the answer": 3.0,
    "it lacks the answer's verb": 3.0,
    "it lacks a negation": 6.0,
    "it lacks a subject or an object": 2.0,
    "it joins words that do not belong together": 2.0,
    "it has two main verbs": 6.0,
    "it lacks the answer's preposition": 6.0,
    "it has no gap for the answer": 6.0,
    "its verb has the wrong form": 6.0,
    "it runs on into a second statement": 4.0,
    "it asks twice": 6.0,
    "it lacks a character": 8.0,
}
_SUBJECTS = ("nsubj", "nsubjpass")
_ARGUMENTS = (*_SUBJECTS, "dobj", "ccomp", "xcomp")
_CLAUSES = ("advcl", "relcl", "acl", "ccomp", "csubj", "pcomp", "parataxis", "xcomp")
_CONTENT = ("NN", "VB", "JJ", "CD")
_NAMING = ("call", "know", "name", "term", "refer")
_NEGATIONS = {"not", "never", "no", "cannot", "t"}
_OPEN_AN_ASIDE = {"like", "unlike", "despite", "besides"}
_PRONOUNS = {"this", "these", "those", "it", "they", "he", "she", "them", "we", "you", "i"}
_OF_THE_PAGE = re.compile("(figure|listing|illustration)s?|here|following")
# Of a part of the text, or of a point in an argument.
_LABEL = re.compile(
    r"(part|chapter|section|appendix|listing|figure|table|exercise|page)s? ([\d.-]+|[ivx]+|[a-z])|"
    r"first|second|third|fourth"
)
_TELEPHONE = re.compile(r"(?<!\S)(1-|-lrb- )?\d{3}([-. ]| -rrb- )\d{3}[-. ]\d{4}(?!\S)")
_COMMON_WORDS = 400


def cost(faults: Iterator[str]) -> float:
    return sum(COSTS[fault] for fault in sorted({*faults}))


def of_answer(sentence: Sequence[Token], answer: Span) -> Iterator[str]:
    """Those that show before any question is written."""
    words, head = [token.word for token in sentence], head_of(sentence, answer)
    if not {".", "!"} & {*words[-3:]}:
        yield "its sentence is a fragment"
    if words[0].isalpha() and not sentence[0].capital:
        yield "its sentence starts in the middle"
    if any(map(_OF_THE_PAGE.fullmatch, words)):
        yield "its sentence points to the page"
    if any("=" in word or "{" in word for word in words):
        yield "its sentence has a formula"
    if _is_label(words, answer, sentence[head]):
        yield "the answer is a label"
    above = [sentence[i] for i in _ancestors(sentence, head)]
    if any(token.dep in _CLAUSES and token.lemma not in _NAMING for token in above):
        yield "the answer is in a subordinate clause"
    if sentence[head].dep == "pobj" and above[1:] and above[1].pos.startswith("NN"):
        yield "the answer only qualifies a noun"
    if sentence[head].dep == "pobj" and above and above[0].word in _OPEN_AN_ASIDE:
        yield "the answer is in an aside"
    if _is_partial(sentence, answer, head):
        yield "the answer is a part of a phrase"
    is_named = any(token.lemma in _NAMING for token in above[:2])
    if answer == (head - 1, head + 1) and _is_bare_definite(sentence, head) and not is_named:
        yield "the answer is a bare definite"


def of_wording(question: str) -> Iterator[str]:
    words = _words(question)
    content = [word for word in words if len(word) > 3]
    if _PRONOUNS & {*words}:
        yield "it has a pronoun"
    if len({*content}) < len(content):
        yield "it repeats a word"
    if words[:1] in (["what"], ["who"]) and words[-1] == "what":
        yield "it asks twice"
    if UNWRITTEN in question:
        yield "it lacks a character"
    telling = {word for word in words if english.ranks().get(word, _COMMON_WORDS) >= _COMMON_WORDS}
    yield from ["it is vague", "it is very vague"][: max(3 - len(telling), 0)]


def of_question(question: str, sentence: Sequence[Token], answer: Span) -> Iterator[str]:
    """Where it departs from its sentence."""
    words, head = _words(question), head_of(sentence, answer)
    asked = {*words}
    found = {i for i, x in enumerate(sentence) if x.lemma in asked or x.word in asked}
    found |= {i for i, x in enumerate(sentence) if "-" in x.word and {*_words(x.word)} <= asked}
    kept = found | {*range(*answer)}
    if any(sentence[i].pos.startswith("NN") for i in found & {*range(*answer)}):
        yield "it has a noun of the answer"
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
        if _is_bare_definite(sentence, i):
            yield "it has a bare definite"
    yield from grammar.faults(question, sentence, answer)


def _is_label(words: Sequence[str], answer: Span, head: Token) -> bool:
    """Or any part of a telephone number."""
    at = len(" ".join(words[: answer[1]]))
    if any(found.start() < at <= found.end() for found in _TELEPHONE.finditer(" ".join(words))):
        return True
    is_rank = head.dep in ("attr", "acomp", "oprd", "dobj")  # "Oslo came second."
    starts = (answer[0], max(answer[0] - 1, 0))
    return not is_rank and any(_LABEL.fullmatch(" ".join(words[i : answer[1]])) for i in starts)


def _is_partial(sentence: Sequence[Token], answer: Span, head: int) -> bool:
    token, outside = (
        sentence[head],
        [i for i in children_of(sentence, head) if i not in range(*answer)],
    )
    left_out = {sentence[i].dep for i in outside}
    is_common = token.pos in ("NN", "NNS")
    needed = {"compound", "conj", "xcomp"}  # The last as in "able to sail".
    if is_common and sentence[answer[0]].word == "the":
        needed |= {"prep", "relcl", "acl"}
    if [x.word for x in sentence[answer[1] : answer[1] + 1]] in (["that"], ["who"]):
        needed |= {"relcl"}
    # As "loop" is, in "the for loop".
    is_bare = (
        is_common
        and answer[0] == head
        and any(sentence[i].dep == "det" and i < head - 1 for i in outside)
    )
    has_of = any(sentence[i].word == "of" for i in outside)
    return token.dep == "conj" or is_bare or has_of or bool(needed & left_out)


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


def _is_bare_definite(sentence: Sequence[Token], i: int) -> bool:
    """As "the offer" is, which does not say which one."""
    is_definite = i > 0 and sentence[i - 1].word in ("the", "that")
    is_qualified = any(child > i for child in children_of(sentence, i))
    return is_definite and sentence[i].pos in ("NN", "NNS") and not is_qualified


def _is_light(token: Token) -> bool:
    """A verb that a question can do without."""
    return token.lemma in ("be", *_NAMING)


def _nearest(sentence: Sequence[Token], i: int, tags: tuple[str, ...]) -> int | None:
    return next((n for n in _ancestors(sentence, i) if sentence[n].pos.startswith(tags)), None)


def _ancestors(sentence: Sequence[Token], i: int) -> Iterator[int]:
    while sentence[i].head and 0 <= (i := i + sentence[i].head) < len(sentence):
        yield i


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
