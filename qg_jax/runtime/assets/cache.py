"""The cache's folder, and the fingerprints that name what it holds."""

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import platformdirs

from qg_jax.errors import UserError
from qg_jax.runtime.assets.paths import local_path
from qg_jax.runtime.assets.private import FILE_MODE, close_entries, own_entry
from qg_jax.runtime.files import write_text

_LARGE_FILE = 64 << 20


def cache_dir() -> Path:
    if given := os.environ.get("QG_JAX_CACHE"):
        folder = local_path(given, "QG_JAX_CACHE").expanduser().absolute()
    else:
        folder = platformdirs.user_cache_path("qg_jax")
    close_entries(folder)
    return folder


def private_entry(folder: str, name: str) -> Path:
    """The place for something that holds a user's text. Whoever makes it must close it."""
    return own_entry(cache_dir() / folder / name)


def private_file(folder: str, name: str) -> Path:
    """The same for a file, which is made if need be."""
    make_room(path := private_entry(folder, name))
    path.touch(FILE_MODE)
    return path


def make_room(entry: Path) -> None:
    """Makes the folder for a new entry of the cache, before the work that is to fill it."""
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=entry.parent).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to the cache, {entry.parent}: {error.strerror}. "
            "Set QG_JAX_CACHE to a folder that you can write to."
        ) from error


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    """SHA-256 of a file. That of a large one is remembered until its size or time changes."""
    status = path.stat()
    note = cache_dir() / "digests"
    note /= fingerprint([str(path.resolve()), status.st_size, status.st_mtime_ns])
    if status.st_size > _LARGE_FILE and note.is_file():
        return note.read_text()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if status.st_size > _LARGE_FILE:
        make_room(note)
        write_text(note, digest)
    return digest
