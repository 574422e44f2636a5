"""Reads the prose out of HTML, and leaves a page's menus, banners and link lists behind."""

import re
from collections import Counter
from typing import Any

from qg_jax.readers.documents.document import Block, Document

_UNSEEN = {"head", "script", "style", "template", "noscript", "svg", "iframe", "select", "rt"}
_AROUND_THE_TEXT = {"nav", "footer", "aside", "button", "dialog", "menu"}
_ROLES = {"navigation", "banner", "contentinfo", "complementary", "search", "dialog", "note"}
_NAMES = re.compile(
    r"(?i)(?<![a-z])(nav(bar|box|igation)?|menu|sidebar|footer|comments?|cookies?|consent|share|"
    r"social|related|promo|advert\w*|newsletter|breadcrumbs?|reflist|references|footnotes|toc|"
    r"editsection|infobox|hatnote|sr-only|visually-?hidden)(?![a-z])"
)
_ASIDES = {f"h{level}": "headings" for level in range(1, 7)} | {
    "pre": "code blocks",
    "figcaption": "captions",
    "caption": "captions",
    "dt": "headings",
    "th": "table cells",
}
_BLOCKS = {
    *_ASIDES,
    *("p", "div", "li", "ul", "ol", "dl", "dd", "blockquote", "section", "article", "main", "hr"),
    *("header", "table", "tr", "td", "figure", "form", "address", "details", "summary", "center"),
}
_SUPERSCRIPTS = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_CELL_WORDS = 12  # A longer cell is prose, as in a page that is laid out by a table.


def read_html(markup: str) -> Document:
    root, counts = parse(markup), Counter[str]()
    whole = _prose_length(root)
    for element in root.xpath("//body//*"):
        # A page may wrap all its text in something with a name such as "with-sidebar".
        if _is_around_the_text(element) and _prose_length(element) <= whole / 2:
            counts["menus and other page parts"] += _remove(element, root)
    main, whole = root, _prose_length(root)
    for element in root.xpath("//main | //article | //*[@role='main']"):
        main = element if _prose_length(element) > 0.6 * whole else main
    if main is not root:
        counts["menus and other page parts"] += len(_words(root)) > len(_words(main))
    for element in main.xpath(".//p | .//li"):
        linked = sum(len(_words(link)) for link in element.xpath(".//a[@href]"))
        if linked > 0.8 * len(_words(element)):
            counts["lines of links"] += _remove(element, root)
    return document_of(main, "html", counts)


def parse(markup: str) -> Any:
    """Without what a browser would not show."""
    from lxml import html

    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    root = html.document_fromstring(f"{markup} <p>".encode(), parser)  # It refuses an empty page.
    for element in root.xpath("/html/*//* | /html/head"):
        is_styled_away = re.search(
            r"display:\s*none|visibility:\s*hidden", element.get("style", "")
        )
        is_hidden = element.get("hidden") is not None or element.get("aria-hidden") == "true"
        if element.tag == "math":  # A page often hides it behind a picture of the formula.
            source = element.get("alttext") or "".join(element.xpath(".//annotation/text()")[:1])
            formula = " ".join((source or element.text_content()).replace("$", "").split())
            element.clear(keep_tail=True)
            element.text = formula and f"${formula}$"
        elif element.tag in _UNSEEN or (
            (is_hidden or is_styled_away) and element.find("math") is None
        ):
            _remove(element, root)
    return root


def document_of(root: Any, format_: str, left_out: Counter[str]) -> Document:
    from lxml import etree

    blocks, terms, parts, kinds = [], [], list[str](), [""]

    def end_block() -> None:
        blocks.append(Block(" ".join("".join(parts).split()), kinds[-1]))
        parts.clear()

    for element in root.xpath(".//sup"):
        is_note = element.find(".//a") is not None or element.getparent().tag == "a"
        is_note = is_note or "reference" in element.get("class", "")
        raised = "" if is_note else element.text_content().translate(_SUPERSCRIPTS)
        raised = element.text_content() if raised.startswith("[") else raised
        element.clear(keep_tail=True)
        element.text = raised
    for event, element in etree.iterwalk(root, events=("start", "end")):
        tag = element.tag
        if event == "end":
            if tag in _BLOCKS:
                end_block()
                kinds.pop()
            parts.append(element.tail or "" if element is not root else "")
            continue
        if tag in _BLOCKS:
            end_block()
            is_cell = tag == "td" and len(_words(element)) < _CELL_WORDS
            kinds.append("table cells" if is_cell else _ASIDES.get(tag, kinds[-1]))
        elif tag in ("b", "strong", "dfn") and not kinds[-1]:
            terms.append(" ".join(_words(element)))
        elif tag == "br" and _ends_a_line(element, parts):
            end_block()
        parts.append(" " if tag == "br" else element.text or "")
    end_block()
    return Document.of_blocks(blocks, format_, left_out, terms)


def _ends_a_line(br: Any, before: list[str]) -> bool:
    """Unlike a break that only wraps a sentence."""
    return not (br.tail or "").lstrip()[:1].islower() and not "".join(before[-2:]).endswith(",")


def _is_around_the_text(element: Any) -> bool:
    if element.tag in _AROUND_THE_TEXT or element.get("role") in _ROLES:
        return True
    # An id is often made from a heading's words, as "social-structure" is.
    names = element.get("class", ""), element.get("id", "")
    is_named = _NAMES.search(names[0]) or _NAMES.fullmatch(names[1])
    return bool(is_named) and element.tag not in ("a", "code", "section")


def _remove(element: Any, root: Any) -> bool:
    """Whether the page lost any words by it."""
    if not any(parent is root for parent in element.iterancestors()):
        return False
    element.drop_tree()
    return bool(_words(element))


def _prose_length(element: Any) -> int:
    """In runs of text that are too long to be labels."""
    return sum(size for text in element.itertext() if (size := len(text.strip())) > 40)


def _words(element: Any) -> list[str]:
    return element.text_content().split()
