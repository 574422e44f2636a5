"""The faults of an answer that show before any question is written, read off its sentence."""

import re
from collections.abc import Iterator, Sequence

from qg_jax.generation.answers.candidates import ancestors, children_of, head_of
from qg_jax.readers.row import Span
from qg_jax.text.example import Token

NAMING = ("call", "know", "name", "term", "refer")
DEMONSTRATIVES = ("this", "these", "those")
_CLAUSES = ("advcl", "relcl", "acl", "ccomp", "csubj", "pcomp", "parataxis")
_DOUBTS = ("deny", "doubt", "dispute", "question", "wonder", "suppose", "imagine", "pretend")
_OPEN_AN_ASIDE = {"like", "unlike", "despite", "besides"}
_OF_THE_PAGE = re.compile(
    r"\b(listings?|illustrations?|here|following|(the|this|in|see) figures?|figures? \d\S*|^figure|"
    r"(above|previous|preceding) (example|code|equation)s?|examples? (above|below)|^refer to|"
    r"for (more|further) (details?|information)|(was|were|will be) discussed in)\b"
)
# Of a part of the text, of a point in an argument, or of a file.
_LABEL = re.compile(
    r"(part|chapter|section|appendix|listing|figure|table|exercise|page)s? ([\d.-]+|[ivx]+|[a-z])|"
    r"first|second|third|fourth|/\S+/\S*"
)
_CODE = re.compile(r"[a-z](_|::|<)[a-z]")
# Of an instrument, as a worked example has: "2.00 s".
_READING = re.compile(r"(?<!\S)\d+\.\d\d+ (?!of|in|to|or|on|at|by|is|as)[a-z]{1,2}\b")
_TELEPHONE = re.compile(r"(?<!\S)(1-|-lrb- )?\d{3}([-. ]| -rrb- )\d{3}[-. ]\d{4}(?!\S)")
_IN_A_SERIES = re.compile(r"(the (first|second|third|last|next|other|latter|former)|one) [a-z]")
_POINTS = re.compile("(thing|way|point|example|concept|detail|aspect|case|question|issue|idea)s")


def of_answer(sentence: Sequence[Token], answer: Span) -> Iterator[str]:
    yield from _of_sentence(sentence)
    words, head = [token.word for token in sentence], head_of(sentence, answer)
    token, above = sentence[head], [sentence[i] for i in ancestors(sentence, head)]
    if _is_label(words, answer, token):
        yield "the answer is a label"
    if any(x.dep in _CLAUSES and x.lemma not in NAMING for x in above):
        yield "the answer is in a subordinate clause"
    if any(_is_condition(sentence, i) for i in ancestors(sentence, head)):
        yield "the answer is in a condition"
    if token.dep == "pobj" and above[1:] and above[1].pos.startswith(("NN", "DT")):
        yield "the answer only qualifies a noun"
    if token.dep in ("compound", "nmod") and token.pos != "CD":
        yield "the answer is a part of a name"
    if token.word.isdigit() and token.ner == "CARDINAL" and _is_uncounted(token):
        yield "the answer is a bare number"
    if token.dep == "pobj" and above and above[0].word in _OPEN_AN_ASIDE:
        yield "the answer is in an aside"
    if _is_partial(sentence, answer, head) or _is_in_a_list(sentence, answer):
        yield "the answer is a part of a phrase"
    is_named = any(x.lemma in NAMING for x in above[:2])
    if answer == (head - 1, head + 1) and is_bare_definite(sentence, head) and not is_named:
        yield "the answer is a bare definite"
    own = sentence[slice(*answer)]
    is_placed = _IN_A_SERIES.match(" ".join(x.word for x in own)) and len(own) <= 4
    if (is_placed and token.pos == "NN") or {*DEMONSTRATIVES} & {x.word for x in own}:
        yield "the answer points to the text"
    if token.dep == "acomp" and not is_named:
        yield "the answer is a quality"
    if len(own) == 1 and len(token.word) == 1 and token.word.isalpha():
        yield "the answer is a symbol"
    is_count = token.dep == "nummod" and token.word.isalpha() and above
    if is_count and _POINTS.fullmatch(above[0].word):
        yield "the answer counts the author's points"


def is_bare_definite(sentence: Sequence[Token], i: int) -> bool:
    """As "the offer" is, which does not say which one."""
    is_definite = i > 0 and sentence[i - 1].word in ("the", "that")
    is_qualified = any(child > i for child in children_of(sentence, i))
    return is_definite and sentence[i].pos in ("NN", "NNS") and not is_qualified


def points_back(sentence: Sequence[Token], i: int) -> bool:
    """As the first word does in "this rule", "that year" and "such rules", but not in "such as"."""
    word, noun = sentence[i], i + sentence[i].head
    is_on_a_noun = i < noun < len(sentence) and sentence[noun].pos.startswith("NN")
    return word.word in (*DEMONSTRATIVES, "that", "such") and is_on_a_noun


def _of_sentence(sentence: Sequence[Token]) -> Iterator[str]:
    words = [token.word for token in sentence]
    if not {".", "!"} & {*words[-3:]}:
        yield "its sentence is a fragment"
    if words[0].isalpha() and not sentence[0].capital:
        yield "its sentence starts in the middle"
    if _OF_THE_PAGE.search(" ".join(words)):
        yield "its sentence points to the page"
    if any("=" in word or "{" in word or word == "-lcb-" for word in words):
        yield "its sentence has a formula"
    if any(map(_CODE.search, words)):
        yield "its sentence has code"
    if _READING.search(" ".join(words)):
        yield "its sentence has a reading"
    root = next((i for i, token in enumerate(sentence) if token.dep == "ROOT"), 0)
    roles = {sentence[i].dep for i in children_of(sentence, root)}
    has_subject = any("subj" in role or role == "expl" for role in roles)
    if sentence[root].pos in ("VB", "VBN") and not has_subject:
        yield "its sentence is a command"
    if any(points_back(sentence, i) for i in range(root)) and sentence[root].lemma not in NAMING:
        yield "its sentence continues another"


def _is_condition(sentence: Sequence[Token], verb: int) -> bool:
    """Or another clause that its sentence does not say is true."""
    marks = {sentence[i].word for i in children_of(sentence, verb)}
    above = next(ancestors(sentence, verb), verb)
    is_doubted = sentence[verb].dep == "ccomp" and sentence[above].lemma in _DOUBTS
    return bool(marks & {"if", "unless", "whether"}) or is_doubted


def _is_uncounted(number: Token) -> bool:
    """As a value in a worked example is."""
    return number.dep != "nummod" or number.word == "0"


def _is_label(words: Sequence[str], answer: Span, head: Token) -> bool:
    """Or any part of one, or of a telephone number."""
    at = len(" ".join(words[: answer[1]]))
    if any(found.start() < at <= found.end() for found in _TELEPHONE.finditer(" ".join(words))):
        return True
    is_rank = head.dep in ("attr", "acomp", "oprd", "dobj")  # "Oslo came second."
    spans = answer, (max(answer[0] - 1, 0), answer[1]), (answer[0], answer[1] + 1)
    return not is_rank and any(_LABEL.fullmatch(" ".join(words[slice(*x)])) for x in spans)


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
    if is_common and token.dep.startswith("nsubj") and answer[1] in outside:
        needed |= {"prep", "acl"}  # As in "Barges with sails are fast".
    if is_common and answer[0] - 1 in outside:
        needed |= {"amod"}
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


def _is_in_a_list(sentence: Sequence[Token], answer: Span) -> bool:
    """As "minus sign" is in "a plus or minus sign". The parse often misses a list of names."""
    before, after = sentence[max(answer[0] - 2, 0) : answer[0]], sentence[answer[1] :]
    tags = " ".join(x.pos for x in (sentence[answer[1] - 1], *after[:8]))
    opens_one = re.match(r"NNP ,( NNP)+( ,)? CC", tags) and sentence[answer[1] - 1].ner == "PERSON"
    ends_one = [x.pos == "CC" for x in before] == [False, True] and before[0].pos in ("JJ", "CC")
    return bool(opens_one) or (ends_one and sentence[answer[0]].pos != "DT")
