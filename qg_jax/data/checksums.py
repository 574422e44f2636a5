"""What the published data files are known to hold."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from qg_jax.readers.textfile import open_bytes

# SHA-256 of the publishers' own bytes.
FILES = {
    "train-v1.1.json": "3527663986b8295af4f7fcdff1ba1ff3f72d07d61a20f487cb238a6ef92fd955",
    "dev-v1.1.json": "95aa6a52d5d6a735563366753ca50492a658031da74f301ac5238b03966972c9",
    "doclist-train.txt": "2c99082b23fcfb6c0d9c12fe6140eedd1690d581b1e7c8d38b36eeca4677d998",
    "doclist-dev.txt": "9f8220717484ad975348e913fde4616dc47ee1f6bd079a694c8c441c68b3f06d",
    "doclist-test.txt": "2a2b79a476e04276f2fdecbbb991db2ee2a712ecc4ef2f02629d46681f8bd108",
}
ZHOU_ROWS = {"dev": 8965, "test": 8964}
# `of_lines` of the copy at `squad.ZHOU_COPY_URL`, which has not been compared with the archive.
ZHOU_LINES = {
    "dev.txt.shuffle.dev.source.txt": "8765bcbfa3648eea87955fcfc9b27420",
    "dev.txt.shuffle.dev.target.txt": "99e974b6f5401c689337ea8d54dc0bbc",
    "dev.txt.shuffle.dev.bio": "20af465d0651edd5d823a769039cedb2",
    "dev.txt.shuffle.dev.case": "6c7930e604985fd0f44892dc3609f980",
    "dev.txt.shuffle.test.source.txt": "8a837353cf4132f5d00e2652a8b99740",
    "dev.txt.shuffle.test.target.txt": "a78fc57878940a11819841ec88d62844",
    "dev.txt.shuffle.test.bio": "ebb6329fde9c1d28dfde8bc011cc048f",
    "dev.txt.shuffle.test.case": "d1ba20b9db60c754e98f6fefb9840282",
}


def is_published(name: str, path: Path) -> bool:
    """Whether `path` is the file of that name in `FILES`, but for compression and line ends."""
    with open_bytes(path) as raw:
        body = raw.read().replace(b"\r\n", b"\n").rstrip(b"\n")
    return any(hashlib.sha256(body + end).hexdigest() == FILES[name] for end in (b"", b"\n"))


def of_lines(lines: Sequence[str]) -> str:
    """The same whatever a file's compression, encoding and line ends."""
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:32]
