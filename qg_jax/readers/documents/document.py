"""A user's text as the paragraphs that are parsed, with the way back to its own characters."""

import array
import bisect
import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from qg_jax.readers.row import Span

_PIECE_CHARACTERS = 600  # So that a few sentences can be parsed without all of their paragraph.
_MOST_CHARACTERS = 5000  # In a piece, so that time and memory grow only in step with the text.
_PARAGRAPH = re.compile(r"\S(?:[^\n]|\n(?![^\S\n]*\n))*+")
_SENTENCE_END = re.compile(
    r"(?:\b(?:[a-z]{3}|[A-Z][a-z]{4})[a-z]*+(?<!approx)(?<!incl)(?<!viz)|\d)"
    r"[\"'”’)\]]*[.!?][\"'”’)\]]*\s++(?=[\"“‘(]?[A-Z](?:[a-z]|\s))"
)
_WORD_END = re.compile(r"(?s).*\s")


class Edit(NamedTuple):
    start: int
    end: int
    text: str = ""


class Block(NamedTuple):
    """A paragraph, as the reader of a format finds it."""

    text: str
    aside: str = ""  # What it is, in the plural, if it is not prose.


@dataclass(frozen=True, eq=False)
class Document:
    original: str  # What offsets refer to: the user's own text, or what was read from the file.
    text: str  # Without markup.
    origins: Sequence[int]  # Where each character of `text` stands in `original`.
    paragraphs: Sequence[Span]  # Of `text`.
    format: str = "text"
    asides: frozenset[Span] = frozenset()  # Paragraphs such as headings, which are not asked about.
    left_out: Mapping[str, int] = field(default_factory=dict)  # What was not read as prose.
    terms: frozenset[str] = frozenset()  # What the author set in bold.

    @classmethod
    def plain(cls, text: str) -> "Document":
        return cls(text, text, range(len(text)), paragraphs_of(text))

    @classmethod
    def of_blocks(
        cls,
        blocks: Iterable[Block],
        format_: str,
        left_out: Mapping[str, int],
        terms: Iterable[str] = (),
    ) -> "Document":
        kept = [block._replace(text=text) for block in blocks if (text := block.text.strip())]
        spans, start = [], 0
        for block in kept:
            spans.append((start, start + len(block.text)))
            start += len(block.text) + 2
        text = "\n\n".join(block.text for block in kept)
        asides = frozenset(span for span, block in zip(spans, kept, strict=True) if block.aside)
        counts = Counter(block.aside for block in kept if block.aside) + Counter(left_out)
        return cls(text, text, range(len(text)), spans, format_, asides, counts, frozenset(terms))

    @functools.cached_property
    def pieces(self) -> list[Span]:
        """The short paragraphs, and runs of sentences from the long ones."""
        return [piece for paragraph in self.paragraphs for piece in _cut(self.text, paragraph)]

    @functools.cached_property
    def prose(self) -> list[Span]:
        """The pieces that are not asides."""
        return [x for x in self.pieces if self.paragraph_of(x) not in self.asides]

    def in_original(self, span: Span) -> Span:
        return self.origins[span[0]], self.origins[span[1] - 1] + 1

    def in_text(self, offset: int) -> int:
        return bisect.bisect_left(self.origins, offset)

    def from_original(self, span: Span) -> Span:
        """What is left of a span of the original, without the spaces at its ends."""
        return trimmed(self.text, (self.in_text(span[0]), self.in_text(span[1])))

    def around(self, span: Span) -> Span | None:
        """The pieces that a span touches, as one."""
        return _touched(self.pieces, span)

    def paragraph_of(self, span: Span) -> Span | None:
        return _touched(self.paragraphs, span)

    def edited(self, edits: Iterable[Edit]) -> "Document":
        """The edits come in order, and do not overlap."""
        parts, origins, cursor = [], array.array("q"), 0
        starts, ends, new_ends = [0], [0], [0]
        for start, end, text in edits:
            parts += [self.text[cursor:start], text]
            origins.extend(self.origins[cursor : end if len(text) == end - start else start])
            if len(text) != end - start:  # What is inserted goes with the character before it.
                origins.extend(len(text) * [self.origins[min(start, end - 1)]])
            starts.append(start)
            ends.append(cursor := end)
            new_ends.append(len(origins))
        if not parts:
            return self
        origins.extend(self.origins[cursor:])
        text = "".join([*parts, self.text[cursor:]])

        def moved(span: Span) -> Span:
            last = [max(bisect.bisect_left(starts, edge) - 1, 0) for edge in span]
            start, end = (
                new_ends[i] + max(edge - ends[i], 0) for i, edge in zip(last, span, strict=True)
            )
            return trimmed(text, (start, end))

        return dataclasses.replace(
            self,
            text=text,
            origins=origins,
            paragraphs=[span for span in map(moved, self.paragraphs) if span[0] < span[1]],
            asides=frozenset(map(moved, self.asides)),
        )


def paragraphs_of(text: str) -> list[Span]:
    """A blank line ends each."""
    return [trimmed(text, found.span()) for found in _PARAGRAPH.finditer(text)]


def trimmed(text: str, span: Span) -> Span:
    start, end = span
    while start < end and text[start].isspace():
        start += 1
    while start < end and text[end - 1].isspace():
        end -= 1
    return start, end


def _touched(spans: Sequence[Span], span: Span) -> Span | None:
    first = bisect.bisect_right(spans, span[0], key=lambda x: x[1])
    end = bisect.bisect_left(spans, span[1], key=lambda x: x[0])
    return (spans[first][0], spans[end - 1][1]) if first < end else None


def _cut(text: str, paragraph: Span) -> Iterator[Span]:
    """Where a sentence surely ends, or failing that between words."""
    start, end = paragraph
    while start < end:
        stop = min(start + _MOST_CHARACTERS, end)
        if end - start > _PIECE_CHARACTERS:
            found = _SENTENCE_END.search(text, start + _PIECE_CHARACTERS // 2, stop)
            found = found or (_WORD_END.match(text, start, stop) if stop < end else None)
            stop = found.end() if found else stop
        if text[start:stop].strip():
            yield trimmed(text, (start, stop))
        start = stop
