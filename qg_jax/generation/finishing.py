"""Finishes the question of a model that writes ordinary text, as T5 does."""

import re
from collections import defaultdict
from collections.abc import Sequence

from qg_jax.generation import verbs
from qg_jax.text import treebank
from qg_jax.text.example import Token

_SKIPPED = re.compile(r"[^ -~’]|[<{}~^`\\]")  # Those for which T5 may have no piece.
_WORD = re.compile(r"""[^\s.,;:?!()"“”'’]+(?:[.'’]\w+)*""")
# With those inside a closing quote, but without the one of "U.S.".
_LAST_STOPS = re.compile(r"""(?:[ ?,;:!]|(?<!\.[A-Za-z])\.)++(?=$|["”][ ?.,;:!]*$)""")
_OWN_WORD = re.compile("a|an|as|at|be|by|do|if|in|is|it|of|on|or|so|to")  # It needs no source.


def finished(question: str, source: Sequence[Token], text: str) -> str:
    """`text` is what the source's offsets refer to."""
    question = _with_lost_characters(question, [text[x.start : x.end] for x in source])
    question = _LAST_STOPS.sub("", question)
    question = _with_agreement(question, source)
    return re.sub(r"^\W*\w", lambda found: found[0].upper(), question) + "?"


def _with_lost_characters(question: str, written: Sequence[str]) -> str:
    """The model may copy "μm" as "m". That is undone, unless the source has an "m" too."""
    wholes: dict[str, set[str]] = defaultdict(set)
    for word in written:
        wholes[_SKIPPED.sub("", word)].add(word)
    lost = {
        rest: word
        for rest, (word, *others) in wholes.items()
        if not others and any(map(str.isalnum, rest)) and not _OWN_WORD.fullmatch(rest)
    }
    return _WORD.sub(lambda found: lost.get(found[0], found[0]), question)


def _with_agreement(question: str, source: Sequence[Token]) -> str:
    spans = treebank.token_spans(question)
    words = treebank.spell(question, spans)
    for (start, end), word, right in zip(spans, words, verbs.agreeing(words, source), strict=True):
        if word != right:
            return question[:start] + right + question[end:]
    return question
