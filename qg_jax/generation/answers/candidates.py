"""Every span of a sentence that could be a whole answer, with the features that tell which is."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qg_jax.generation import english
from qg_jax.generation.answers import phrases
from qg_jax.readers.documents.atoms import atoms_of
from qg_jax.readers.row import Span
from qg_jax.text.example import Token

_MOST_WORDS = 12
_BEFORE_THE_HEAD = {"det", "amod", "compound", "nummod", "poss", "nmod", "quantmod", "advmod"}
_LEXICAL = 3000  # The commonest words are features of their own.
_PAIRS = {"-lrb-": "-rrb-", "-lsb-": "-rsb-", "``": "''"}


class Phrase(NamedTuple):
    span: Span  # Of the sentence's tokens.
    head: int
    forms: tuple[str, ...]  # The ways in which it was found.


def candidates(sentence: Sequence[Token], text: str) -> list[Phrase]:
    """`text` is what the tokens' offsets refer to."""
    first = sentence[0].start
    atoms = {first + start for start, _ in atoms_of(text[first : sentence[-1].end])}
    forms: dict[Span, list[str]] = {}
    simple = (("simple", span) for span in phrases.propose(sentence))
    for form, span in itertools.chain(simple, _by_the_parse(sentence), _quoted(sentence)):
        words = sentence[slice(*(span := phrases.trimmed(sentence, span)))]
        is_sound = 0 < len(words) <= min(_MOST_WORDS, len(sentence) - 2) and _is_balanced(words)
        if is_sound and phrases.is_whole(text, words) and atoms.isdisjoint(w.start for w in words):
            forms.setdefault(span, []).append(form)
    return [Phrase(span, head_of(sentence, span), (*sorted({*x}),)) for span, x in forms.items()]


def head_of(sentence: Sequence[Token], span: Span) -> int:
    """The last of its words that depends on none of the others."""
    words = range(*span)
    roots = (
        i for i in reversed(words) if not sentence[i].head or i + sentence[i].head not in words
    )
    return next(roots, words[-1])


def children_of(sentence: Sequence[Token], head: int) -> list[int]:
    return [i for i, token in enumerate(sentence) if token.head and i + token.head == head]


def ancestors(sentence: Sequence[Token], i: int) -> Iterator[int]:
    while sentence[i].head and 0 <= (i := i + sentence[i].head) < len(sentence):
        yield i


def features(sentence: Sequence[Token], phrase: Phrase) -> list[str]:
    (first, end), head = phrase.span, sentence[phrase.head]
    words, at = sentence[first:end], phrase.head + head.head
    governor = sentence[at] if 0 <= at < len(sentence) else head
    before = _lexical(sentence[first - 1]) if first else "start"
    after = _lexical(sentence[end]) if end < len(sentence) else "end"
    outside = (i for i in children_of(sentence, phrase.head) if not first <= i < end)
    entity = head.ner if all(word.ner == head.ner for word in words) else f"partly {head.ner}"
    rank = english.ranks().get(head.word, 10**6)
    return [
        *(f"form {form}" for form in phrase.forms),
        *(f"without its {sentence[i].dep}" for i in outside),
        *(f"holds {tag}" for tag in {word.pos for word in words}),
        f"words {len(words)}",
        f"entity {entity}",
        f"entity {entity} as {head.dep}",
        f"role {head.dep}",
        f"role {head.dep} under {governor.dep}",
        f"role {head.dep} of {_lexical(governor)}",
        f"head {head.pos}",
        f"head {_lexical(head)}",
        f"head's rarity {rank.bit_length()}",
        f"opens with {_lexical(words[0])}",
        f"after {before}",
        f"before {after}",
        f"after {sentence[first - 1].pos if first else 'start'} tag",
        f"before {sentence[end].pos if end < len(sentence) else 'end'} tag",
        f"quarter {4 * first // len(sentence)}",
        f"sentence of {min(len(sentence) // 8, 8)} eights",
    ]


def _lexical(token: Token) -> str:
    is_common = english.ranks().get(token.word, _LEXICAL) < _LEXICAL and not token.word.isdigit()
    return token.word if is_common and not token.pos.startswith("NNP") else f"any {token.pos}"


def _by_the_parse(sentence: Sequence[Token]) -> Iterator[tuple[str, Span]]:
    children: list[list[int]] = [[] for _ in sentence]
    for i, token in enumerate(sentence):
        if token.head and 0 <= i + token.head < len(sentence):
            children[i + token.head].append(i)

    def edge(i: int, side: int) -> int:
        while children[i] and (children[i][side] > i if side else children[i][side] < i):
            i = children[i][side]
        return i

    for i, token in enumerate(sentence):
        is_quality = token.pos == "JJ" and token.dep in ("acomp", "oprd")
        is_activity = token.pos == "VBG" and token.dep in ("oprd", "nsubj", "nsubjpass")
        is_thing = token.pos.startswith(("NN", "CD")) or is_activity
        if not (is_thing or is_quality) or token.dep in _BEFORE_THE_HEAD:
            continue
        left = (edge(c, 0) for c in children[i] if c < i and sentence[c].dep in _BEFORE_THE_HEAD)
        first, right = min(left, default=i), [c for c in children[i] if c > i]
        yield "base", (first, i + 1)
        for c in right:
            if sentence[c].dep == "prep" and c == i + 1:
                yield (
                    f"with {'of' if sentence[c].word == 'of' else 'more'}",
                    (first, edge(c, -1) + 1),
                )
        last = i
        while joined := [c for c in children[last] if c > last and sentence[c].dep == "conj"]:
            last = joined[-1]
        if last > i and token.dep != "conj":
            yield "list", (first, last + 1)
            yield "whole list", (first, edge(last, -1) + 1)
        if right and not any(
            word.word in (",", ";", ":", "--") for word in sentence[i : edge(i, -1)]
        ):
            yield "subtree", (first, edge(i, -1) + 1)


def _quoted(sentence: Sequence[Token]) -> Iterator[tuple[str, Span]]:
    marks = [i for i, token in enumerate(sentence) if token.word in ("``", "''")]
    for first, last in itertools.pairwise(marks):
        is_speech = any(t.pos in ("VBP", "VBZ", "VBD", "MD") for t in sentence[first:last])
        if (sentence[first].word, sentence[last].word) == ("``", "''") and not is_speech:
            yield "quoted", (first + 1, last)


def _is_balanced(words: Sequence[Token]) -> bool:
    spelled = [word.word for word in words]
    return all(spelled.count(opener) == spelled.count(closer) for opener, closer in _PAIRS.items())
