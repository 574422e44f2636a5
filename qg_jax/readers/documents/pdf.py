"""Reads the prose out of a PDF, which it tells from the rest by type size, font and place."""

import itertools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from qg_jax.errors import UserError
from qg_jax.readers.documents.document import Block, Document
from qg_jax.readers.documents.layout import ENDS_SENTENCE, PAGE_NUMBER, runs_on

_BOLD = re.compile(r"(?i)bold|black|heavy|semib|demi|-medi\b|CMBX|SFBX|[.-]B$")
_MONOSPACED = re.compile(r"(?i)mono|courier|consolas|menlo|typewriter|CMTT|SFTT|NimbusMon")
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_SUPERSCRIPTS = str.maketrans("0123456789", _RAISED)
_UNMAPPED = re.compile(r"\(cid:\d+\)")
_MARGIN = 0.16  # Of the page's height, at the top and at the bottom.


class _Line(NamedTuple):
    text: str
    page: int
    box: int
    height: float  # Above the page's foot, as a share of the page.
    width: float
    size: float
    is_monospaced: bool
    bold: list[str]


def read_pdf(raw: IO[bytes], name: str) -> Document:
    from pdfminer.high_level import extract_pages
    from pdfminer.layout import LAParams
    from pdfminer.pdfdocument import PDFEncryptionError

    logging.getLogger("pdfminer").setLevel(logging.ERROR)  # It warns of every odd colour and font.
    try:
        layouts = extract_pages(raw, laparams=LAParams(all_texts=True))  # type: ignore[arg-type]
        pages = [list(_lines(number, page)) for number, page in enumerate(layouts)]
    except PDFEncryptionError as error:
        raise UserError(f"{name} needs a password. Save a copy without one.") from error
    lines = [line for page in pages for line in page]
    readable = [line for line in lines if 2 * line.text.count("\ufffd") < len(line.text)]
    furniture = _furniture(readable)
    body = [line for n, line in enumerate(readable) if n not in furniture]
    if not body or 2 * len(readable) < len(lines):
        raise UserError(
            f"{name} has no text that can be read: it is a scan, or its fonts hide their letters. "
            "Run it through text recognition (OCR) first, with OCRmyPDF for example."
        )
    counts = {
        "page numbers and running heads": len(furniture),
        "pages without text, which may be scans": len(pages) - len({line.page for line in body}),
        "unreadable lines": len(lines) - len(readable),
    }
    kinds = _kinds(body)
    terms = (x for line, kind in zip(body, kinds, strict=True) if not kind for x in line.bold)
    return Document.of_blocks(_blocks(body, kinds), "pdf", counts, terms)


def _lines(number: int, page: Any) -> Iterator[_Line]:
    from pdfminer.layout import LTChar, LTTextLineHorizontal

    for box_number, box in enumerate(_boxes(page)):
        for line in (line for line in box if isinstance(line, LTTextLineHorizontal)):
            letters = [x for x in line if isinstance(x, LTChar) and x.get_text().strip()]
            if not letters:
                continue
            size = Counter(round(x.size, 1) for x in letters).most_common(1)[0][0]
            foot = Counter(round(x.y0) for x in letters).most_common(1)[0][0]
            parts, is_bold = [], False
            for item in line:
                text = _UNMAPPED.sub("\ufffd", item.get_text())
                if isinstance(item, LTChar) and text.strip():
                    is_bold = bool(_BOLD.search(item.fontname))
                    if item.size < 0.85 * size and item.y0 > foot + 0.2 * size:
                        text = text.translate(_SUPERSCRIPTS)
                parts.append((is_bold, text))
            runs = itertools.groupby(parts, lambda part: part[0])
            yield _Line(
                # A bullet is the commonest glyph that has no letter.
                re.sub("^\ufffd ", "• ", " ".join("".join(text for _, text in parts).split())),
                *(number, box_number, line.y0 / (page.height or 1), line.width, size),
                is_monospaced=all(_MONOSPACED.search(x.fontname) for x in letters),
                bold=["".join(text for _, text in run).strip() for bold, run in runs if bold],
            )


def _boxes(container: Any) -> Iterator[Any]:
    from pdfminer.layout import LTFigure, LTTextBox

    for item in container:
        if isinstance(item, LTTextBox):
            yield item
        elif isinstance(item, LTFigure):  # Some programs wrap a whole page in one.
            yield from _boxes(item)


def _furniture(lines: Sequence[_Line]) -> set[int]:
    """The outermost rows in a page's margins, if they hold its number or recur on another page."""
    rows = defaultdict(list)
    for _, numbered in itertools.groupby(enumerate(lines), lambda pair: pair[1].page):
        page = list(numbered)
        for edge in (choose(line.height for _, line in page) for choose in (min, max)):
            if not _MARGIN < edge < 1 - _MARGIN:
                row = [(n, line) for n, line in page if abs(line.height - edge) < 0.005]
                rows[edge > 0.5].append(row)
    furniture: set[int] = set()
    for of_one_margin in rows.values():
        wordings = [re.sub(r"[\d\s]+", "", "".join(x.text for _, x in r)) for r in of_one_margin]
        counts = Counter(wordings)
        for row, wording in zip(of_one_margin, wordings, strict=True):
            is_numbered = any(PAGE_NUMBER.fullmatch(x.text) for _, x in row)
            if counts[wording] > 1 or is_numbered or re.fullmatch("[ivxl]+", wording):
                furniture.update(n for n, _ in row)
    return furniture


def _kinds(lines: Sequence[_Line]) -> list[str]:
    """What each line is an aside of, if anything. Prose is in the commonest types."""
    sizes, monospaced = Counter[float](), 0
    for line in lines:
        sizes[line.size] += len(line.text)
        monospaced += line.is_monospaced * len(line.text)
    usual, in_box = sizes.most_common(1)[0][0], Counter((x.page, x.box) for x in lines)

    def kind(line: _Line) -> str:
        is_rare = sizes[line.size] < 0.2 * sizes.total()
        is_label = in_box[line.page, line.box] == 1 and not ENDS_SENTENCE.search(line.text)
        if line.is_monospaced and monospaced < 0.8 * sizes.total():
            return "code blocks"
        if (is_rare and line.size > 1.12 * usual) or (is_label and line.bold == [line.text]):
            return "headings"
        is_caption = re.match(r"(Figure|Fig\.|Table) [\d.]*\d[:.] ", line.text)
        is_small = is_rare and line.size < 0.88 * usual
        is_note = line.height < _MARGIN and line.text[0] in _RAISED
        return "footnotes and captions" if is_small or is_caption or is_note else ""

    return [kind(line) for line in lines]


def _blocks(lines: Sequence[_Line], kinds: Sequence[str]) -> Iterator[Block]:
    """A paragraph goes on across pages and columns, and past their footnotes."""
    widths = sorted(line.width for line in lines)
    full, blocks = 0.9 * widths[len(widths) * 3 // 4], list[tuple[list[_Line], str]]()
    paragraph: list[_Line] = []
    pairs = zip(lines, kinds, strict=True)
    for (*_, kind), group in itertools.groupby(pairs, lambda x: (x[0].page, x[0].box, x[1])):
        box = [line for line, _ in group]
        if not kind and paragraph:
            last = paragraph[-1]
            is_cut = last.width >= full and not ENDS_SENTENCE.search(last.text)
            if is_cut or runs_on(last.text, box[0].text):
                paragraph += box
                continue
        blocks.append((box, kind))
        paragraph = {"": box, "footnotes and captions": paragraph}.get(kind, [])
    return (Block("\n".join(line.text for line in box), kind) for box, kind in blocks)
