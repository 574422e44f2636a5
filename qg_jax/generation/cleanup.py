"""The one clean-up before parsing. Each character keeps its place in the user's text."""

import bisect
import dataclasses
import html
import re
import unicodedata
from collections.abc import Iterable, Iterator

from qg_jax.generation import english
from qg_jax.readers.documents.atoms import atoms_of
from qg_jax.readers.documents.document import Document, Edit
from qg_jax.readers.documents.layout import laid_out

_GLYPHS = re.compile("\xad(?:[^\\S\n]*\n[^\\S\n]*(?=\\w))?|[\u200b\u2060\ufeff]|[\ufb00-\ufb06]")
_TAGS = "a|b|i|u|p|br|em|strong|span|div|ul|ol|li|sub|sup|font|h[1-6]"
_HAS_TAGS = re.compile(rf"(?i)</(?:{_TAGS})>|<br\s*/?>")
_STRAY_MARKUP = re.compile(
    rf"(?i)(</?(?:{_TAGS})(?:\s[^<>]{{0,500}})?/?>)|(&(?:[a-z]{{2,8}}|#\d{{2,6}});)|\x1b\[[\d;]*m"
    r"|(?<![\w*])\*\*(?=[^\W\d][^*\n]{0,300}\*\*)|(?<=[\w.])\*\*(?![\w*])"
)
# Not "fifteenth-\nand sixteenth-century".
_BROKEN_WORD = re.compile(
    r"(?<![^\W\d_])([^\W\d_]++)([-‐])[^\S\n]*\n[^\S\n]*(?!(?:and|or|to)\s)([^\W\d_]+)"
)
_NOTE = (
    r"(?:(?<!\b[A-Za-z])\[(?:[1-9]\d{0,2}(?:[,;–-] ?\d{1,3})*|[a-z]|(?:note|nb|n) \d+)\]"
    r"|\[(?:\^\w{1,20}|edit|[a-z ]{3,20} needed|[a-z ]{3,20}\?)\])"
)
_RAISED = "[⁰¹²³⁴-⁹]"
_FOOTNOTE_MARKS = re.compile(
    rf"(?: (?={_NOTE}+[.,;:]))?{_NOTE}+(?::\d+(?:–\d+)?)?"
    # Not the power in m² or 10³.
    rf"|(?:(?<=[.,;:?!”\"])|(?<=[a-z]{{4}})){_RAISED}+(?:,{_RAISED}+)*[†‡]*"
    r"|(?<=[a-z.,])[†‡]+|(?<=[a-z]{4}[.”])\d{1,2}(?=\s+[A-Z]|\s*\Z)"
)
_RUN_ON = re.compile(r"(?:(?<=[a-z]{2}[.?!])|(?<=[\d)%][.?!]))(?=[A-Z][a-z]+[\s,’']|[AI] [a-z])")
_CAPITALS = re.compile(r"(?<!\S)(?:[^\sa-z]++(?:[^\S\n]+\n?|\n|\Z)){4,}")
_COMMON, _RARE = 6000, 20_000  # Ranks of words. Two rare ones side by side are taken for a name.


def cleaned(document: Document) -> Document:
    if document.format in ("text", "pdf"):
        document = laid_out(document)
    if document.format == "text":
        document = document.edited(_outside_atoms(_stray_markup(document.text), document.text))
    for find in (_glyphs, _broken_words, _footnote_marks, _run_ons, _capitals):
        document = document.edited(_outside_atoms(find(document.text), document.text))
    return document


def as_read(document: Document) -> Document:
    """For a file whose own offsets mean nothing: the clean text is all there is of it."""
    clean = cleaned(document)
    # A PDF's line ends are those of its page.
    clean = clean.edited(
        Edit(*found.span(), " ")
        for paragraph in clean.paragraphs
        if paragraph not in clean.asides
        for found in re.compile("\n").finditer(clean.text, *paragraph)
    )
    return dataclasses.replace(clean, original=clean.text, origins=range(len(clean.text)))


def _outside_atoms(edits: Iterable[Edit], text: str) -> Iterator[Edit]:
    atoms = None
    for edit in edits:
        atoms = atoms_of(text) if atoms is None else atoms
        i = bisect.bisect_right(atoms, edit.start, key=lambda atom: atom[1])
        if i == len(atoms) or atoms[i][0] >= edit.end:
            yield edit


def _stray_markup(text: str) -> Iterator[Edit]:
    """What scraping leaves in plain text. A text that closes no tag may only be naming one."""
    has_tags = bool(_HAS_TAGS.search(text))
    for found in _STRAY_MARKUP.finditer(text):
        if found[2]:
            yield Edit(*found.span(), html.unescape(found[2]))
        elif has_tags or not found[1]:
            is_break = re.match(r"(?i)</?(p|br|div|li|h\d)\b", found[0])
            yield Edit(*found.span(), " " * bool(is_break))


def _glyphs(text: str) -> Iterator[Edit]:
    for found in _GLYPHS.finditer(text):
        is_ligature = found[0].isalpha()
        yield Edit(*found.span(), unicodedata.normalize("NFKC", found[0]) * is_ligature)


def _broken_words(text: str) -> Iterator[Edit]:
    """A hyphen stays between two whole words, unless the text or English joins them."""
    own: set[str] = set()
    for found in _BROKEN_WORD.finditer(text) if "\n" in text else ():
        own = own or set(re.findall(r"\w+(?:-\w+)*", text.lower()))
        first, second, known = found[1].lower(), found[3].lower(), english.ranks()
        is_compound = f"{first}-{second}" in own or (found[3][0].isupper() and found[1].islower())
        if not is_compound and first + second not in own and first + second not in known:
            are_words = all(len(x) > 2 and known.get(x, _COMMON) < _COMMON for x in (first, second))
            is_compound = are_words or f"{first}-{second}" in known or found[3].istitle()
        yield Edit(found.end(2 if is_compound else 1), found.start(3))


def _footnote_marks(text: str) -> Iterator[Edit]:
    return (Edit(*found.span()) for found in _FOOTNOTE_MARKS.finditer(text))


def _run_ons(text: str) -> Iterator[Edit]:
    return (Edit(*found.span(), " ") for found in _RUN_ON.finditer(text))


def _capitals(text: str) -> Iterator[Edit]:
    """A parser finds neither sentences nor verbs in capitals, so they get their usual case."""
    for run in _CAPITALS.finditer(text):
        words = list(re.compile(r"[^\W\d_]+(?:['’]S\b)?").finditer(text, *run.span()))
        lowered = [word[0].lower() for word in words]
        ranks = [english.ranks().get(re.sub("['’]s$", "", word), 10**9) for word in lowered]
        casing, common = english.casing(), [rank < _COMMON for rank in ranks]
        if (
            sum(len(x) > 1 and x not in casing and c for x, c in zip(lowered, common, strict=True))
            < 3
        ):
            continue  # A list of acronyms.
        is_name = [rank == 10**9 for rank in ranks]
        for i, (word, lower) in enumerate(zip(words, lowered, strict=True)):
            beside = [n for n in (i - 1, i + 1) if 0 <= n < len(words)]
            beside = [n for n in beside if text[words[min(i, n)].end()].isspace()]
            in_name = ranks[i] > _RARE and any(ranks[n] > _RARE for n in beside)
            before = text[max(word.start() - 4, 0) : word.start()]
            opens = not i or re.search(r"[.?!\n][\"”)]?\s+[\"“]?$", before)
            is_capital = opens or is_name[i] or in_name or lower == "i"
            usual = casing.get(lower, lower.capitalize() if is_capital else lower)
            if len(usual) == len(word[0]):
                yield Edit(*word.span(), usual)
