"""Finds a data file on disk, or downloads it."""

import hashlib
import http.client
import logging
import os
import urllib.request
from pathlib import Path

from qg_jax.errors import UserError
from qg_jax.runtime.assets.cache import cache_dir, make_room
from qg_jax.runtime.assets.paths import local_path
from qg_jax.runtime.files import staged

log = logging.getLogger(__name__)


def downloads_dir() -> Path:
    return cache_dir() / "downloads"


def find_data(relative: str) -> Path | None:
    """Looks for a file, plain or gzipped, in `QG_JAX_DATA` and then among the downloads."""
    folders = [downloads_dir()]
    if given := os.environ.get("QG_JAX_DATA"):
        folders.insert(0, local_path(given, "QG_JAX_DATA").expanduser())
        if not folders[0].is_dir():
            raise UserError(f"QG_JAX_DATA is {given}, which is not a folder. Correct or unset it.")
    for folder in folders:
        for name in (relative, Path(relative).name):
            for path in (folder / name, folder / f"{name}.gz"):
                if path.is_file():
                    return path
    return None


def download(url: str, target: Path, sha256: str | None = None) -> None:
    """Fetches `url` to `target`, whole or not at all. Raises OSError with the cause."""
    from tqdm import tqdm  # It reads its variables on import, and `main` must have set them.

    make_room(target)
    log.info("Downloading %s", url)
    try:
        with staged(target) as scratch, urllib.request.urlopen(url, timeout=60) as response:
            size = int(response.headers.get("Content-Length") or 0) or None
            with (
                scratch.open("wb") as file,
                tqdm(total=size, desc=target.name, unit="B", unit_scale=True) as bar,
            ):
                while block := response.read(1 << 16):
                    file.write(block)
                    bar.update(len(block))
            if size not in (None, scratch.stat().st_size):
                raise OSError(f"the transfer ended after {scratch.stat().st_size} of {size} bytes")
            if sha256:
                with scratch.open("rb") as written:
                    found = hashlib.file_digest(written, "sha256").hexdigest()
                if found != sha256:
                    raise OSError(f"its SHA-256 is {found}, and the published file's is {sha256}")
    except http.client.HTTPException as error:
        raise OSError(f"the transfer broke off ({error!r})") from error
