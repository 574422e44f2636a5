"""A parse's sentences, and their simple phrases: entities, numbers and base noun phrases."""

import itertools
import re
from collections.abc import Iterator, Sequence

from qg_jax.readers.row import Span
from qg_jax.text.example import Token
from qg_jax.text.placeholders import NO_ENTITY

_MOST_WORDS = 8
# One letter a word: a determiner, a modifier, a number, a noun, a possessive, or anything else.
_CLASSES = {"DT": "d", "PRP$": "d", "JJ": "m", "JJR": "m", "JJS": "m", "CD": "c", "POS": "p"}
_NEVER_LAST = ("POS", "IN", "DT", "CC", "TO")
_NOUN_PHRASE = re.compile("d?(?:[mcn]|(?<=n)p)*n")
_VAGUE = re.compile(r"one|today|now|tomorrow|yesterday|(the )?(first|day|year|years)|daily|annual")


def sentences(tokens: Sequence[Token]) -> list[Span]:
    starts = [i for i, token in enumerate(tokens) if token.opens_sentence or not i]
    return list(itertools.pairwise([*starts, len(tokens)]))


def is_statement(sentence: Sequence[Token]) -> bool:
    """Not a title, a caption or a question."""
    has_verb = any(token.pos.startswith("VB") for token in sentence)
    # The tagger can take the only verb for a noun, as in "A colony stores honey for the winter".
    is_long = sum(token.word.isalpha() and not token.capital for token in sentence) > 5
    return sentence[-1].word != "?" and (has_verb or is_long)


def propose(sentence: Sequence[Token]) -> list[Span]:
    """Entities first, then numbers, then noun phrases. None overlaps another."""
    ranks: dict[Span, int] = {}
    for rank, span in _candidates(sentence):
        first, end = trimmed(sentence, span)
        is_citation = first > 0 and sentence[first - 1].word == "-lsb-"
        if 0 < end - first <= _MOST_WORDS and end - first < len(sentence) and not is_citation:
            ranks[first, end] = min(rank, ranks.get((first, end), rank))
    chosen: list[Span] = []
    for span in sorted(ranks, key=lambda span: (ranks[span], span)):
        if not any(span[0] < end and first < span[1] for first, end in chosen):
            chosen.append(span)
    return chosen


def trimmed(sentence: Sequence[Token], span: Span) -> Span:
    """Without a possessive, a small word or punctuation at its end, or a mark at its start."""
    first, end = span
    while first < end and (sentence[end - 1].pos in _NEVER_LAST or not _is_word(sentence[end - 1])):
        if sentence[end - 1].word == "%":
            break
        end -= 1
    while first < end and not _is_word(sentence[first]) and sentence[first].word not in "$£€¥#~":
        first += 1
    return first, end


def is_whole(text: str, words: Sequence[Token]) -> bool:
    """Unlike either half of "can't"."""
    before, after = text[max(words[0].start - 2, 0) : words[0].start], text[words[-1].end :][:3]
    is_suffix = re.match(r"-[^\W\d]", words[0].word) and before[-1:].strip()  # As in "$z$-axis".
    return (
        not is_suffix
        and not re.search(r"\w['’]?$|::", before)
        and not re.match(r"\w|::|['’](?!s\b)\w", after)
    )


def phrase_at(tokens: Sequence[Token], index: int) -> Span:
    """From a word to the end of the entity or noun phrase that it is in."""
    start, stop = next(span for span in sentences(tokens) if index < span[1])
    ends = (
        start + end for first, end in propose(tokens[start:stop]) if first <= index - start < end
    )
    return index, next(ends, index + 1)


def _candidates(sentence: Sequence[Token]) -> Iterator[tuple[int, Span]]:
    first = 0
    for kind, run in itertools.groupby(sentence, lambda token: token.ner):
        words = list(run)
        if kind != NO_ENTITY:
            is_adjective = kind == "ORDINAL" or words[-1].pos == "JJ"
            is_vague = _VAGUE.fullmatch(" ".join(token.word for token in words))
            yield 4 if is_adjective or is_vague else 0, (first, first + len(words))
        first += len(words)
    classes = "".join("n" if t.pos.startswith("NN") else _CLASSES.get(t.pos, "-") for t in sentence)
    for found in re.finditer("c+", classes):
        yield 4 if sentence[found.start()].word == "one" else 1, found.span()
    for found in _NOUN_PHRASE.finditer(classes):
        yield 2 if len(found[0].lstrip("d")) > 1 else 3, found.span()


def _is_word(token: Token) -> bool:
    return any(map(str.isalnum, token.word)) and not re.fullmatch("-[lr][rsc]b-", token.word)
