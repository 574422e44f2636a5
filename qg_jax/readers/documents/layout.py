"""Finds the structure that plain text and PDFs show only by their lines."""

import dataclasses
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from qg_jax.readers.documents.document import Document, Edit, paragraphs_of, trimmed
from qg_jax.readers.row import Span

ENDS_SENTENCE = re.compile(r"[.?!:…][\"'”’)\]]*(\[[^\]]{1,20}\])*[\d¹²³⁴-⁹⁰]{0,2}$")
PAGE_NUMBER = re.compile(r"(?i)[-–—\[(]? ?(?:page |p\. ?)?(\d{1,4})(?: ?(?:of|/) ?\d+)? ?[-–—\])]?")
_BULLETS = "•◦▪▫●○■□‣⁃➢➤►✓✔\uf0b7\uf0a7"  # The last two are Word's.
_LINE = re.compile(rf"[{_BULLETS}]?[^\n\f{_BULLETS}]*")
_BULLET = re.compile(rf"[{_BULLETS}]\s*")
_MARKER = re.compile(r"(?:[-*+–—·o]|\(?(?:\d{1,2}|[a-h])\)|(?:\d{1,2}|[a-h])\.)\s+(?=\S)")
_SMALL_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an the of and or but to in on at by for from with as is are was were that its their his "
        "her it he she they we you this these there into than when if",
    )
)
_PAGE_CHARACTERS = 100  # The fewest between two pages' numbers, which tells them from a table's.


def laid_out(document: Document) -> Document:
    """With each heading and list item as a paragraph of its own, and without their markers."""
    if document.format == "text" and "\n" in document.text:
        document = _without_furniture(document)
    text, paragraphs, asides = document.text, [], set(document.asides)
    for paragraph in document.paragraphs:
        parts = [(paragraph, False)] if paragraph in asides else _split(text, paragraph)
        for span, is_heading in parts:
            paragraphs.append(span)
            asides.update([span] * is_heading)
    if asides.issuperset(paragraphs):  # A heading heads something.
        asides = set(document.asides)
    counts = Counter(document.left_out) + Counter(headings=len(asides) - len(document.asides))
    return dataclasses.replace(
        document, paragraphs=paragraphs, asides=frozenset(asides), left_out=counts
    )


def runs_on(before: str, after: str) -> bool:
    """Whether a sentence goes on across the end of a page or a column."""
    is_open = before.rpartition(" ")[2] in _SMALL_WORDS or before.endswith((",", "-"))
    return not ENDS_SENTENCE.search(before[-40:]) and (after[:1].islower() or is_open)


def _split(text: str, paragraph: Span) -> Iterator[tuple[Span, bool]]:
    spans = [trimmed(text, found.span()) for found in _LINE.finditer(text, *paragraph)]
    spans = [span for span in spans if span[0] < span[1]]
    lines = [text[slice(*span)] for span in spans]
    width, marked = max(map(len, lines)), [bool(_MARKER.match(line)) for line in lines]
    start, opens, is_item = None, True, False
    for i, (line, (first, end)) in enumerate(zip(lines, spans, strict=True)):
        following = lines[i + 1] if i + 1 < len(lines) else ""
        # A wrapped line can begin with a dash or a number too.
        is_listed = opens or is_item or (marked[i] and sum(marked) > 1)
        marker = _BULLET.match(line) or (_MARKER.match(line) if is_listed else None)
        stands_alone = not following or _breaks(line, following, width)
        heads_a_list = len(line.split()) <= 6 and bool(_BULLET.match(following))
        is_title = _is_title(line) or (heads_a_list and not ENDS_SENTENCE.search(line))
        is_heading = opens and not marker and stands_alone and is_title
        if start is not None and (marker or is_heading):
            yield from _unless_empty(start, spans[i - 1][1])
            start = None
        if start is None:
            start, is_item = first + (marker.end() if marker else 0), bool(marker)
        if stands_alone:
            yield from _unless_empty(start, end, is_heading)
            start = None
        opens = stands_alone or bool(ENDS_SENTENCE.search(line[-40:]))


def _unless_empty(start: int, end: int, is_heading: bool = False) -> list[tuple[Span, bool]]:
    return [((start, end), is_heading)] * (start < end)


def _breaks(line: str, following: str, width: int) -> bool:
    """Whether the writer ended a line that has no full stop, rather than the page's width."""
    word = following.split(maxsplit=1)[0]
    if ENDS_SENTENCE.search(line[-40:]) or runs_on(line, following) or line in _BULLETS:
        return False
    is_opener = word.istitle() and word.lower() in _SMALL_WORDS
    has_room = len(line) + len(word) < (0.9 if _is_title(line) else 0.6) * width
    return is_opener or bool(_BULLET.match(following)) or has_room


def _is_title(line: str) -> bool:
    words = re.sub(r"^\d+(\.\d+)*\.?\s+", "", line).split()
    if len(words) > 12 or re.search(r"[.,;:?!][\"'”’)\]]*$", line) or not words[0][0].isupper():
        return False
    in_title_case = all(not word[0].islower() or word in _SMALL_WORDS for word in words)
    has_fact = any(word in ("is", "are", "was", "were") or word.isdigit() for word in words)
    return (in_title_case and not has_fact) or (len(words) <= 3 and words[-1] not in _SMALL_WORDS)


def _without_furniture(document: Document) -> Document:
    text = document.text
    lines = [trimmed(text, found.span()) for found in re.finditer(r"[^\n\f]*\S[^\n\f]*", text)]
    furniture, edits = _furniture(text, lines), []
    kept = [i for i in range(len(lines)) if i not in furniture]
    if not kept:
        return document
    for before, after in itertools.pairwise([-1, *kept, len(lines)]):
        start = lines[before][1] if before >= 0 else 0
        end = lines[after][0] if after < len(lines) else len(text)
        is_inner = before >= 0 and after < len(lines)
        goes_on = is_inner and runs_on(text[slice(*lines[before])], text[slice(*lines[after])])
        if after > before + 1 or (goes_on and "\f" in text[start:end]):
            edits.append(Edit(start, end, "\n" if goes_on else "\n\n"))
    if not edits:
        return document
    document = document.edited(edits)
    counts = +Counter({"page numbers and running heads": len(furniture)})
    return dataclasses.replace(document, paragraphs=paragraphs_of(document.text), left_out=counts)


def _furniture(text: str, lines: Sequence[Span]) -> set[int]:
    """The lines that number a page, and those that recur at the edges of pages."""
    numbers, edges = {}, set()
    for i, (start, end) in enumerate(lines):
        if end - start < 24 and (found := PAGE_NUMBER.fullmatch(text, start, end)):
            numbers[i] = found
        if i and "\f" in text[lines[i - 1][1] : start]:
            edges |= {0, i - 1, i, len(lines) - 1}
    places = {int(found[1]): found.start() for found in numbers.values()}

    def is_apart(i: int) -> bool:
        gaps = (text[lines[n][1] : lines[n + 1][0]] for n in (i - 1, i) if 0 <= n < len(lines) - 1)
        return all(gap.count("\n") > 1 for gap in gaps)

    def numbers_a_page(i: int, found: re.Match[str]) -> bool:
        number, here = int(found[1]), found.start()
        neighbours = (places.get(number + step, here) - here for step in (-1, 1))
        is_in_run = any(abs(distance) > _PAGE_CHARACTERS for distance in neighbours)
        is_bare = found[0].strip("()[]-") == found[1]
        return i in edges or not is_bare or (number < 1000 and (is_in_run or is_apart(i)))

    furniture = {i for i, found in numbers.items() if numbers_a_page(i, found)}
    edges |= {i + step for i in furniture for step in (-1, 1)}
    alike = defaultdict(list)
    for i, (start, end) in enumerate(lines):
        if end - start < 100 and not ENDS_SENTENCE.search(text, start, end):
            alike[re.sub(r"[\d\s]+", "", text[start:end])].append(i)
    for wording, found_at in alike.items():
        if wording and len(edges.intersection(found_at)) > 1:
            furniture |= edges.intersection(found_at)
    return furniture
