"""Puts Treebank tokens together again as ordinary text."""

import re
from collections.abc import Sequence

from qg_jax.text import treebank

UNWRITTEN = "\N{REPLACEMENT CHARACTER}"  # Stands for what a model meant and has no piece for.
HUGS_NEXT = {"-lrb-", "-lsb-", "-lcb-", "``", "`", "$", "£", "€", "¥", "#", "~", "/"}
HUGS_LAST = re.compile(r"[,.;:?!%/]+|-r[rsc]b-|''?|n't|'(s|re|ve|ll|d|m)|°[cf]?")
_WRITTEN_AS = {"``": '“|"|``', "''": "”|\"|''", "`": "‘|'|`", "--": "–|—|--", "...": r"…|\.\.\."}
_SPACES = re.compile(r"\s*")


def joined(words: Sequence[str]) -> str:
    """The words may have capitals."""
    return "".join(_by_rule([word.lower() for word in words], [*map(treebank.plain, words)]))


def spaced(words: Sequence[str], written: Sequence[str], context: str) -> list[str]:
    """Each token with the space before it: as `context` has it, unless that is tokens too."""
    parts, cursor = [], 0
    for word in () if context == " ".join(words) else words:
        start = _SPACES.match(context, cursor).end()  # type: ignore[union-attr]
        found = context[start : start + len(plain := treebank.plain(word))]
        if word in _WRITTEN_AS:
            mark = re.compile(_WRITTEN_AS[word]).match(context, start)
            found = mark[0] if mark else ""
        elif found.lower().replace("’", "'") != plain:
            found = ""
        if not found:  # The source is a window of the context, or is spelled otherwise.
            break
        parts.append(" " * (start > cursor) + found)
        cursor = start + len(found)
    return parts if len(parts) == len(words) else _by_rule(words, written)


def _by_rule(words: Sequence[str], written: Sequence[str]) -> list[str]:
    parts = []
    for i, (word, shown) in enumerate(zip(words, written, strict=True)):
        in_range = any(
            0 < n < len(words) - 1
            and words[n] == "--"
            and (words[n - 1][-1] + words[n + 1][0]).isdigit()
            for n in (i - 1, i)
        )
        hugs = not i or words[i - 1] in HUGS_NEXT or HUGS_LAST.fullmatch(word) or in_range
        parts.append(" " * (not hugs) + ("–" if word == "--" else shown))
    return parts
