"""Opens a user's file as bytes or as text, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import logging
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from qg_jax.errors import UserError

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 2_000_000_000  # Once unzipped.
MAX_PIECE_CHARACTERS = 200_000_000  # Of what must be held at once: a line, or one JSON value.
_BLOCK = 1 << 20
_SAMPLE = 64 << 20
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "cp1252"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
)


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A stream that can be rewound, unzipped if it is gzipped. `-` is standard input."""
    name = name_of(path)
    with ExitStack() as held:
        try:
            raw: Any = sys.stdin.buffer if str(path) == "-" else held.enter_context(path.open("rb"))
            if str(path) == "-" or not raw.seekable():
                pipe, raw = raw, held.enter_context(tempfile.TemporaryFile())
                raw.writelines(_blocks(pipe, name))
        except OSError as error:
            raise UserError(f"{name}: {error.strerror}.") from error
        if start_of(raw).startswith(b"\x1f\x8b"):
            raw = gzip.GzipFile(fileobj=raw, mode="rb")
        try:
            yield raw
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"{name} is a damaged gzip file: {error}.") from error


def as_text(raw: IO[bytes], name: str) -> IO[str]:
    """Its lines end in "\\n". The whole file is checked first, so no row of a bad one is used."""
    sample = start_of(raw, _SAMPLE)
    found = chardet.detect(
        sample,
        max_bytes=_SAMPLE,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    _check(raw, encoding := found["encoding"] or "utf-8", name)
    if encoding == "cp1252" and not sample.isascii():
        log.warning("%s is not UTF-8; reading it as Windows-1252", name)
    raw.seek(0)
    return io.TextIOWrapper(raw, encoding)


def read_lines(path: Path) -> list[str]:
    with open_bytes(path) as raw, as_text(raw, name_of(path)) as stream:
        return stream.read().rstrip("\n").split("\n")


def start_of(raw: IO[bytes], size: int = 8) -> bytes:
    raw.seek(0)
    start = raw.read(size)
    raw.seek(0)
    return start


def _blocks(raw: IO[bytes], name: str) -> Iterator[bytes]:
    size = since_line_end = 0
    while block := raw.read(_BLOCK):
        size += len(block)
        since_line_end = 0 if b"\n" in block or b"\r" in block else since_line_end + len(block)
        if size > MAX_FILE_BYTES:
            raise UserError(f"{name} is larger than {MAX_FILE_BYTES:,} bytes. Split it.")
        if since_line_end > MAX_PIECE_CHARACTERS:
            raise UserError(f"{name} has a line of more than {MAX_PIECE_CHARACTERS:,} bytes.")
        yield block


def _check(raw: IO[bytes], encoding: str, name: str) -> None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for block in _blocks(raw, name):
            text, found, _ = decoder.decode(block).partition("\0")
            line += text.count("\n")
            if found:
                raise UserError(f"{name}, line {line}: a NUL byte, so this is not a text file.")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise UserError(f"{name}, line {line}: not valid {encoding}. Save it as UTF-8.") from error
