"""Reads the prose out of Markdown, and remembers where each character came from."""

import array
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from qg_jax.readers.documents.atoms import FORMULA
from qg_jax.readers.documents.document import Document, trimmed

_FRONT_MATTER = re.compile(r"---[ \t]*\n[\w-]+:.*?\n(---|\.\.\.)[ \t]*(\n|$)", re.DOTALL)
_LINK_END = re.compile(r"\](\((?:[^()]|\([^()]*\))*+\)|\[[^\]]*\])?")
# Of a site generator such as Jekyll, with the end of its line if nothing else follows there.
_TEMPLATE_TAG = re.compile(r"\{%-? [^\n%]{1,500} -?%\}(?=([ \t]*$)?)", re.MULTILINE)
_NOT_PROSE = {"fence": "code blocks", "code_block": "code blocks", "html_block": "HTML blocks"}
_ASIDES = {"heading_open": "headings", "table_open": "tables"}


def read_markdown(original: str) -> Document:
    from markdown_it import MarkdownIt

    counts: Counter[str] = Counter()
    # The parser would take a formula's _ and * for emphasis, and its backslashes for escapes.
    masked = FORMULA.sub(lambda found: re.sub(r"\S", "x", found[0]), original)
    body = masked = _TEMPLATE_TAG.sub(_as_html, masked)
    if front := _FRONT_MATTER.match(original):
        counts["front matter"] += 1
        body = front[0].count("\n") * "\n" + masked[front.end() :]
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    tokens = parser.disable("text_join").parse(body)
    lines = [0, *itertools.accumulate(len(line) + 1 for line in original.split("\n"))]

    parts, origins, spans, cursor = list[str](), array.array("q"), [], 0
    terms: list[str] = []
    for before, token in itertools.pairwise([None, *tokens]):
        assert token is not None
        if kind := (_NOT_PROSE | _ASIDES).get(token.type):
            counts[kind] += 1
        if token.type == "inline" and token.map and before:
            start = len(origins)
            cursor = max(cursor, lines[token.map[0]])
            runs = _read(token.children or [], masked, cursor, lines[token.map[1]])
            for is_bold, group in itertools.groupby(runs, lambda run: run[2]):
                first = len(parts)
                for text, places, _ in group:
                    is_verbatim = isinstance(places, range)
                    parts.append(original[places[0] : places[-1] + 1] if is_verbatim else text)
                    origins.extend(places)
                    cursor = places[-1]
                terms += ["".join(parts[first:])] * is_bold
            spans.append(((start, len(origins)), before.type != "paragraph_open"))
            parts.append("\n\n")
            origins.extend((cursor, cursor))
    text = "".join(parts)
    found = {trimmed(text, span): is_aside for span, is_aside in spans}
    paragraphs = [span for span in found if span[0] < span[1]]
    asides = frozenset(span for span in paragraphs if found[span])
    return Document(
        original, text, origins, paragraphs, "markdown", asides, counts, frozenset(terms)
    )


def _as_html(tag: re.Match[str]) -> str:
    """Of the same length, and taking no prose with it if it starts a block.

    There, a comment takes the rest of its line, and an element that ends a line takes the next.
    """
    opener, closer = ("<", ">") if tag[1] is None else ("<!--", "-->")
    return opener + "x" * (len(tag[0]) - len(opener + closer)) + closer


def _read(
    tokens: Sequence[Any], original: str, cursor: int, end: int
) -> Iterator[tuple[str, Sequence[int], bool]]:
    """Each run of text, its places, and whether it is bold. The parser gives no columns."""
    boldness = 0
    for token in tokens:
        boldness += token.nesting * (token.tag == "strong")
        shown = written = token.content
        if token.type == "image" or (token.type == "link_close" and token.markup != "autolink"):
            found = _LINK_END.search(original, cursor, end)
            cursor = found.end() if found else cursor
            continue
        if token.type in ("softbreak", "hardbreak"):
            shown = written = "\n"
        elif token.type == "text_special":  # An escape or an entity.
            written = token.markup
        elif token.type == "html_inline":
            shown = " " if written.lower().startswith("<br") else ""
        start = original.find(written, cursor, end)
        if start >= 0:
            cursor = start + len(written)
        if shown and start >= 0 and shown == written:
            yield shown, range(start, cursor), boldness > 0
        elif shown:
            yield shown, len(shown) * [max(cursor - 1, 0)], boldness > 0
