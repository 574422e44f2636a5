"""Standard input, held so that it can be read again.

Its copy is a file without a name, so nothing is left of it however the process ends.
"""

import hashlib
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO
from weakref import WeakKeyDictionary

_copies: WeakKeyDictionary[TextIO, io.TextIOWrapper] = WeakKeyDictionary()


def is_in_use() -> bool:
    """Whether this process has taken data from standard input."""
    return any(stream is sys.stdin for stream in _copies)


def digest() -> str:
    """The SHA-256 that a file of the same bytes has."""
    return hashlib.file_digest(_rewound().buffer, "sha256").hexdigest()  # type: ignore[call-overload]


@contextmanager
def replayed() -> Iterator[None]:
    """Within it, standard input gives all of its bytes again."""
    original, sys.stdin = sys.stdin, _rewound()
    try:
        yield
    finally:
        sys.stdin = original


def _rewound() -> io.TextIOWrapper:
    if not is_in_use():
        copy = tempfile.TemporaryFile()  # noqa: SIM115  It lasts as long as the stream.
        shutil.copyfileobj(sys.stdin.buffer, copy)
        _copies[sys.stdin] = io.TextIOWrapper(copy)
    _copies[sys.stdin].seek(0)
    return _copies[sys.stdin]
