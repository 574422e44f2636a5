"""Which folder a spaCy pipeline's name stands for. A published name means one exact version.

Versions differ in their vector tables, so a model cannot take new words from another.
"""

import importlib.util
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import filelock

from qg_jax.errors import UserError
from qg_jax.runtime.assets import releases
from qg_jax.runtime.assets.cache import cache_dir, file_digest, fingerprint, make_room
from qg_jax.runtime.assets.paths import local_path
from qg_jax.runtime.files import read_json, staged

log = logging.getLogger(__name__)

VERSION = "3.8.0"
_PUBLISHED = re.compile(r"en_core_web_(?:sm|md|lg|trf)")
_NUMBER = re.compile(r"\d+\.\d+\.\d+")


def pipeline_identity(name: str) -> str:
    """What a fingerprint says of a pipeline. A host that only trains need not have it."""
    if _PUBLISHED.fullmatch(name):
        return f"{name}-{VERSION}"
    folder = _own_pipeline(name)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return f"{folder.name}-{fingerprint([file_digest(path) for path in files])}"


def fetch_pipeline(name: str) -> Path:
    """The folder of a spaCy pipeline, downloaded first if need be. Imports no spaCy."""
    folder = _published_pipeline(name) if _PUBLISHED.fullmatch(name) else _own_pipeline(name)
    log.info("Using the spaCy pipeline in %s", folder)
    return folder


def locate_pipeline(name: str) -> Path | None:
    """The same without downloading. None stands for a pipeline that would be."""
    if not _PUBLISHED.fullmatch(name):
        return _own_pipeline(name)
    return next((x for x in _candidates(name) if _version_of(x) == VERSION), None)


def _candidates(name: str) -> Iterator[Path]:
    """The pipelines that go by this name: at that path, installed, and in the cache."""
    roots = [local_path(name, "data.parser").expanduser()]
    if name.isidentifier():
        package = importlib.util.find_spec(name)
        roots += map(Path, (package and package.submodule_search_locations) or [])
        cached = cache_dir() / "spacy"
        roots += [cached / name, *sorted(cached.glob(f"{name}-[0-9]*"))]
    for root in roots:
        for folder in (root, *sorted(root.glob("*-[0-9]*"))):
            if (folder / "config.cfg").is_file() and (folder / "meta.json").is_file():
                yield folder


def _version_of(folder: Path) -> str | None:
    """None if it does not say."""
    with suppress(UserError, KeyError, TypeError):
        if _NUMBER.fullmatch(version := read_json(folder / "meta.json")["version"]):
            return version
    return None


def _own_pipeline(name: str) -> Path:
    if folder := next(_candidates(name), None):
        return folder
    raise UserError(f"{name} is not a file, a spaCy pipeline's folder or an installed pipeline.")


def _published_pipeline(name: str) -> Path:
    for folder in _candidates(name):
        if (found := _version_of(folder)) == VERSION:
            return folder
        if not folder.is_relative_to(cache_dir()):
            log.warning("Not using %s: its version is %s, not %s", folder, found, VERSION)
    make_room(target := cache_dir() / "spacy" / f"{name}-{VERSION}")
    with filelock.FileLock(target.with_name(f".{name}.lock")):
        # Another job may have fetched it while this one waited.
        if _version_of(target) != VERSION or not (target / "config.cfg").is_file():
            _download(name, target)
    return target


def _download(name: str, target: Path) -> None:
    failures = []
    for source in releases.sources():
        log.info("Fetching %s %s from %s", name, VERSION, source)
        try:
            with staged(target) as scratch:
                releases.fetch(source, name, VERSION, scratch)
                if (found := _version_of(scratch)) != VERSION:
                    raise OSError(f"it supplied version {found}")
        except OSError as error:
            cause = str(error).partition("\n")[0]
            failures.append(f"{source}: {cause}")
            log.info("That failed: %s", cause)
        else:
            return
    raise UserError(
        f"Version {VERSION} of the spaCy pipeline {name} is not installed and could not be fetched "
        f"({'; '.join(failures)}). Point {releases.SOURCE_VARIABLE} to a mirror, or "
        f"install it with:\n  {sys.executable} -m pip install {releases.wheel_url(name, VERSION)}"
    )
