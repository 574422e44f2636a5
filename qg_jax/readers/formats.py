"""Which format a file is in. Its first bytes decide, then its name, and then its text."""

import re
import zipfile
from pathlib import Path
from typing import IO

from qg_jax.errors import UserError
from qg_jax.readers.textfile import MAX_FILE_BYTES, start_of

_SUFFIXES = {
    "text": (".txt", ".text"),
    "markdown": (".md", ".markdown"),
    "html": (".html", ".htm", ".xhtml"),
    "pdf": (".pdf",),
    "docx": (".docx",),
    "subtitles": (".vtt", ".srt", ".ass", ".ssa"),
    "json": (".json", ".jsonl", ".ndjson"),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "xlsx": (".xlsx", ".xlsm"),
    "parquet": (".parquet",),
}
INPUT_FORMATS = tuple(_SUFFIXES)
BINARY = ("pdf", "docx", "xlsx", "parquet")
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Word or Excel file",
    b"{\\rtf": "an RTF file",
    b"PK\x03\x04": "a zip archive, but not a whole Word or Excel file",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
}
_LOOKS = {
    "json": r'\A[\ufeff\s]*(\{\s*["}]|\[\s*(\{|\[\s*[\[{"]|\]\s*\Z))',
    "subtitles": r"\A\s*(WEBVTT|\[Script Info\]|\d+\s+[\d:,.]+ --> )",
    "html": r"(?is)\A\s*(<[?!].*?>\s*)*?<(!doctype html|html|head|body|p|div|h1|article)[\s>]",
    "markdown": r"(?m)^(#{1,6} \S|```)|\]\(\S+\)|\*\*\w[^*\n]*\*\*",
}


def named_format(path: Path) -> str | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def binary_format(raw: IO[bytes], name: str) -> str | None:
    """None for a file of text."""
    start = start_of(raw, 16)
    if re.match(rb"(\xef\xbb\xbf)?\s*%PDF-", start):
        return "pdf"
    if re.match(rb"PAR1[^ -~]", start):
        return "parquet"
    if start.startswith(b"PK\x03\x04") and zipfile.is_zipfile(raw):
        members = zipfile.ZipFile(raw).infolist()
        if sum(member.file_size for member in members) > MAX_FILE_BYTES:
            raise UserError(f"{name} unzips to more than {MAX_FILE_BYTES:,} bytes. Split it.")
        folders = {member.filename.partition("/")[0] for member in members}
        if "word" in folders or "xl" in folders:
            return "docx" if "word" in folders else "xlsx"
    for mark, kind in _REFUSED.items():
        if start.startswith(mark):
            raise UserError(f"{name} is {kind}. Save it as DOCX, PDF, XLSX, CSV or plain text.")
    return None


def text_format(head: str, named: str | None) -> str | None:
    """None for what may be a table or prose. A name that says only "text" leaves some doubt."""
    looks = next((name for name, look in _LOOKS.items() if re.search(look, head)), None)
    if named in ("csv", "tsv"):
        return "json" if looks == "json" else named
    if named == "text":
        return None if looks == "markdown" else looks
    return looks if named is None or named in BINARY else named
