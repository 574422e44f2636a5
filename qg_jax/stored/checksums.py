"""Checksums of a folder's files, which tell whether they are still as they were written."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path


def checksums(folder: Path, files: Iterable[Path]) -> dict[str, str]:
    """Each file's SHA-256, by its path within `folder`."""
    return {path.relative_to(folder).as_posix(): _digest(path) for path in sorted(files)}


def mismatch(folder: Path, wanted: Mapping[str, str]) -> str | None:
    """What is wrong with the first file that is not as it was written."""
    for name, digest in wanted.items():
        if not (path := folder / name).is_file():
            return f"{path} is missing"
        if _digest(path) != digest:
            return f"{path} does not match its checksum"
    return None


def _digest(path: Path) -> str:
    """Never remembered, unlike those of inputs: damage need not change a file's size or time."""
    if path.suffix == ".json":  # Git may change the line endings.
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
