"""Reads the prose out of a Word file."""

from collections import Counter
from typing import IO

from qg_jax.readers.documents import webpage
from qg_jax.readers.documents.document import Document

_STYLES = """
p[style-name='Title'] => h1:fresh
p[style-name='Subtitle'] => h2:fresh
p[style-name='Caption'] => figcaption:fresh
p[style-name^='TOC'] => h6:fresh
p[style-name='Source Code'] => pre:fresh
p[style-name='HTML Preformatted'] => pre:fresh
"""


def read_docx(raw: IO[bytes]) -> Document:
    """Tracked changes are read as accepted."""
    import mammoth

    converted = mammoth.convert_to_html(
        raw, style_map=_STYLES, include_embedded_style_map=False, convert_image=lambda _: []
    )
    root, counts = webpage.parse(converted.value), Counter[str]()
    for note in root.xpath("//li[starts-with(@id, 'footnote-') or starts-with(@id, 'endnote-')]"):
        note.drop_tree()
        counts["footnotes"] += 1
    counts["kinds of equation"] = sum("oMath" in note.message for note in converted.messages)
    return webpage.document_of(root, "docx", counts)
