"""Keeps the cache's entries that hold a user's text from other users.

Each entry is closed by itself. The folders round it keep their modes, since others may use them.
"""

import functools
import os
import re
from contextlib import suppress
from pathlib import Path

FOLDER_MODE, FILE_MODE = 0o700, 0o600
_WITH_TEXT = re.compile(r"\.?((examples|lexicon)-[0-9a-f]{20}|(bert-)?[0-9a-f]{20}\.sqlite).*")
_PIPED = re.compile(r"stdin-[0-9a-f]{20}|\.?incoming-\d+(\.[0-9a-f]{8}\.partial)?")


def own_entry(path: Path) -> Path:
    """`path`, unless another user has it. A folder is only read, so theirs serves if it is open."""
    if not path.exists() or _is_own(path) or (path.is_dir() and os.access(path, os.R_OK)):
        return path
    return path.with_name(f"{path.name}-{os.geteuid()}")


@functools.cache
def close_entries(cache: Path) -> None:
    """Mends what was copied in or left there with open modes, and deletes kept standard input."""
    for path in (*cache.glob("prepared/*"), *cache.glob("jobs/*"), *cache.glob("inputs/*")):
        with suppress(OSError):  # A read-only cache still serves.
            if path.is_symlink() or not _is_own(path):
                continue
            if _PIPED.fullmatch(path.name):
                path.unlink()
            elif _WITH_TEXT.fullmatch(path.name) and path.stat().st_mode & 0o077:
                path.chmod(FOLDER_MODE if path.is_dir() else FILE_MODE)


def _is_own(path: Path) -> bool:
    return os.name != "posix" or path.stat().st_uid == os.geteuid()
