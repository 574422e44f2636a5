"""Restates a definition that a sentence gives in passing, so that a model asks for that.

Of "Sellers offer a warranty, a promise to fix the goods", a model would ask what sellers offer.
It is given "A warranty is a promise to fix the goods" instead.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from qg_jax.generation import english
from qg_jax.generation.answers.candidates import Phrase, children_of
from qg_jax.generation.answers.referents import Worded
from qg_jax.readers.row import Span
from qg_jax.text.example import Token
from qg_jax.text.placeholders import NO_ENTITY

# Between a term and its gloss, in Treebank words.
_LINK = re.compile(
    r"(?:'' )?(?:-lrb- (?:\S+ ){1,3}-rrb- )?(?P<mark>,|--|:|;|-lrb-) "
    r"(?P<sign>that is , |i\.e\. (?:, )?|which (?:is|are) |which refers? to )?"
)
_CLOSERS = {"--": "--", "-lrb-": "-rrb-"}
_FINITE = ("VBZ", "VBP", "VBD", "MD")
_QUALIFIERS = {"prep", "relcl", "acl"}
_ARTICLES = ("a", "an", "the")
_FEWEST_WORDS, _COMMON_WORDS = 5, 600


class Definition(NamedTuple):
    worded: Worded
    term: Phrase  # Of its own tokens.


def definition(sentence: Worded, phrase: Phrase) -> Definition | None:
    """If a noun phrase of the term's number follows it, and says what it is."""
    tokens, (first, end) = sentence.tokens, phrase.span
    link = _LINK.match("".join(f"{token.word} " for token in tokens[end:]))
    if not link or not _is_term(tokens, phrase):
        return None
    start, mark, is_signed = end + link[0].count(" "), link["mark"], bool(link["sign"])
    found = _gloss(tokens, start, mark, is_closed=end < _main_verb(tokens))
    if found is None or (mark in (";", "-lrb-") and not is_signed):
        return None
    gloss, head = found
    # After a bare comma, only the parse tells a gloss from a list's next item or a new clause.
    term, above = tokens[phrase.head], (tokens[head].dep, head + tokens[head].head)
    is_apposed = above in (("appos", phrase.head), ("dobj", phrase.head + term.head))
    agrees = tokens[head].pos == term.pos.replace("NNP", "NN")
    if not agrees or (mark == "," and not (is_signed or is_apposed)):
        return None
    restated = _restated(sentence, phrase, gloss, head)
    return Definition(restated, phrase._replace(span=(0, end - first), head=phrase.head - first))


def _is_term(tokens: Sequence[Token], phrase: Phrase) -> bool:
    """A common noun with all that stands before it, which nothing else could be glossed for."""
    (first, end), head = phrase.span, tokens[phrase.head]
    words, above = tokens[first:end], phrase.head + head.head
    is_whole = phrase.head == end - 1 and min([first, *children_of(tokens, phrase.head)]) == first
    is_plain = all(
        t.word in _ARTICLES or t.pos.startswith(("NN", "JJ", "VB", "POS")) for t in words
    )
    is_telling = any(english.ranks().get(t.word, _COMMON_WORDS) >= _COMMON_WORDS for t in words)
    # In "a cosigner on a loan, a person who pays", the gloss is not of the nearest noun.
    owner = tokens[above + tokens[above].head]
    qualifies = head.dep == "pobj" and tokens[above].word != "of" and owner.pos.startswith("NN")
    # The tagger takes many a rare word for a name.
    is_noun = head.pos in ("NN", "NNS") or (head.pos == "NNP" and head.ner == NO_ENTITY)
    is_own = not qualifies and head.dep not in ("conj", "appos")
    return is_noun and is_whole and is_plain and is_telling and is_own


def _main_verb(tokens: Sequence[Token]) -> int:
    return next((i for i, token in enumerate(tokens) if not token.head), 0)


def _gloss(
    tokens: Sequence[Token], start: int, mark: str, is_closed: bool
) -> tuple[Span, int] | None:
    """Its span and its head, if it is one noun phrase that has a qualifier."""
    closers = {";", _CLOSERS.get(mark, "," if is_closed else ";")}
    end = next((i for i in range(start, len(tokens)) if tokens[i].word in closers), len(tokens))
    while end > start and tokens[end - 1].word in (".", ",", "!", "-rrb-"):
        end -= 1
        if tokens[end].word == "-rrb-":  # A citation, or a pointer to a figure.
            end = max((i for i in range(start, end) if tokens[i].word == "-lrb-"), default=start)
    roots = [
        i
        for i in range(start, end)
        if tokens[i].dep != "punct" and not (tokens[i].head and start <= i + tokens[i].head < end)
    ]
    if len(roots) != 1 or end - start < _FEWEST_WORDS:
        return None
    roles = {tokens[i].dep for i in children_of(tokens, roots[0]) if start <= i < end}
    if tokens[roots[0]].pos == "NNS":  # Which may be examples, and not what the term means.
        is_gloss = "relcl" in roles and "conj" not in roles
    else:
        is_gloss = tokens[start].word in _ARTICLES and bool(roles & _QUALIFIERS)
    is_compared = tokens[start + 1].pos in ("JJR", "RBR")  # "The larger it is, the smaller ..."
    return ((start, end), roots[0]) if is_gloss and not is_compared else None


def _restated(sentence: Worded, phrase: Phrase, gloss: Span, head: int) -> Worded:
    (tokens, text), verb = sentence, phrase.span[1] - phrase.span[0]
    tenses = [t.pos for t in tokens[slice(*gloss)] if t.pos in _FINITE]
    forms = ("was", "were") if tenses[:1] == ["VBD"] else ("is", "are")
    copula = forms[tokens[phrase.head].pos == "NNS"]
    tag = {"is": "VBZ", "are": "VBP"}.get(copula, "VBD")
    words: list[Token] = []
    written = ""

    def copy(span: Span, root: int, role: str) -> None:
        nonlocal written
        shift = len(written) - tokens[span[0]].start
        for i, token in enumerate(tokens[slice(*span)], span[0]):
            if i == root or not span[0] <= i + token.head < span[1]:
                token = token._replace(head=verb - len(words), dep=role if i == root else token.dep)
            words.append(token._replace(start=token.start + shift, end=token.end + shift))
        written += text[tokens[span[0]].start : tokens[span[1] - 1].end]

    copy(phrase.span, phrase.head, "nsubj")
    at = len(written) + 1
    words.append(Token(copula, at, at + len(copula), False, tag, "O", 0, False, "ROOT", "be"))
    written += f" {copula} "
    copy(gloss, head, "attr")
    at = len(written)
    words.append(Token(".", at, at + 1, False, ".", "O", verb - len(words), False, "punct"))
    words[0] = words[0]._replace(capital=True, opens_sentence=True)
    opening = written[0].upper()
    return Worded(words, f"{opening if len(opening) == 1 else written[0]}{written[1:]}.")
