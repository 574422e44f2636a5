"""The published splits of SQuAD: which files they need, and how those are read."""

import logging
import re
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from qg_jax.data import checksums
from qg_jax.errors import UserError
from qg_jax.readers.row import Passage, Row
from qg_jax.readers.rows import read_rows
from qg_jax.readers.textfile import read_lines
from qg_jax.runtime import assets
from qg_jax.runtime.files import staged

log = logging.getLogger(__name__)

SQUAD_URL = "https://rajpurkar.github.io/SQuAD-explorer/dataset"
DU_URL = "https://raw.githubusercontent.com/xinyadu/nqg/master/data"
ZHOU_URL = "https://res.qyzhou.me/redistribute.zip"
# A third party's copy, for when the archive is gone. It must pass the same checks.
ZHOU_COPY_URL = (
    "https://raw.githubusercontent.com/Ba1Jun/MPCE/2e4c6ca454804f22825a04488bcc690fcc793bb8/squad"
)


def file_names(split: str, part: str) -> list[str]:
    """The published files that a part is read from, as they are named under QG_JAX_DATA."""
    if split == "du":
        return [f"du/doclist-{part}.txt", "train-v1.1.json", "dev-v1.1.json"]
    return ["train-v1.1.json"] if part == "train" else _zhou_names(part)


def squad_file(part: str) -> Path:
    return _published(f"{part}-v1.1.json", SQUAD_URL)


def du_files(part: str) -> list[Path]:
    return [_published(f"du/doclist-{part}.txt", DU_URL), squad_file("train"), squad_file("dev")]


def zhou_files(part: str) -> list[Path]:
    """Source, target, answer marks and case of the dev or test set."""
    found = {name: assets.find_data(name) for name in _zhou_names(part)}
    for path in filter(None, found.values()):
        if cause := _alteration(path, part):
            raise UserError(
                f"{path} {cause}, so scores on it would not be the Zhou split's. Restore it, or "
                f"move it away to have it downloaded. Give rows of your own as data.{part}."
            )
    if None in found.values():
        _download_zhou()
    return [path or assets.downloads_dir() / name for name, path in found.items()]


def read_du(files: Sequence[Path], counts: Counter[str]) -> list[Row]:
    listed = {unquote(line.strip()) for line in read_lines(files[0]) if line.strip()}
    absent = set(listed)

    def wants_article(title: str) -> bool:
        absent.discard(unquote(title))
        return unquote(title) in listed

    rows = [row for path in files[1:] for row in read_rows(path, counts, wants_article)]
    if absent:
        counts["listed articles that the SQuAD files lack"] += len(absent)
    return rows


def read_zhou(files: Sequence[Path], counts: Counter[str]) -> list[Row]:
    """Of `zhou_files`, whose checksums vouch for every line."""
    rows = []
    for n, (source, target, bio, case) in enumerate(zip(*map(read_lines, files), strict=True), 1):
        # A token can hold a no-break space, so only plain spaces separate them.
        spans = [match.span() for match in re.finditer("[^ ]+", source)]
        marked = [span for span, mark in zip(spans, bio.split(), strict=True) if mark != "O"]
        passage = Passage(source, tuple(mark == "UP" for mark in case.split()))
        answer = marked[0][0], marked[-1][1]
        rows.append(Row(n, passage, answer, re.sub(" +", " ", target.strip())))
    return rows


def _zhou_names(part: str) -> list[str]:
    kinds = ("source.txt", "target.txt", "bio", "case")
    return [f"zhou/dev.txt.shuffle.{part}.{kind}" for kind in kinds]


def _published(name: str, site: str) -> Path:
    if found := assets.find_data(name):
        return found
    url, target = f"{site}/{PurePosixPath(name).name}", assets.downloads_dir() / name
    try:
        assets.download(url, target, checksums.FILES[target.name])
    except OSError as error:
        raise UserError(
            f"{name} is not under QG_JAX_DATA, and downloading {url} failed: {error}. "
            f"Save it as {target}, or set QG_JAX_DATA to a folder that holds it."
        ) from error
    return target


def _alteration(path: Path, part: str) -> str | None:
    lines, rows = read_lines(path), checksums.ZHOU_ROWS[part]
    if len(lines) != rows:
        return f"has {len(lines)} rows, and the Zhou {part} set has {rows}"
    if checksums.of_lines(lines) != checksums.ZHOU_LINES[path.name.removesuffix(".gz")]:
        return "does not have the known checksum of its text"
    return None


def _download_zhou() -> None:
    """Nothing is kept of a source unless it has every file, unaltered."""
    folder, failures = assets.downloads_dir() / "zhou", []
    parts = {name: part for part in checksums.ZHOU_ROWS for name in _zhou_names(part)}
    assets.make_room(folder / "files")
    for url, fetch in ((ZHOU_URL, _from_archive), (ZHOU_COPY_URL, _from_copy)):
        with tempfile.TemporaryDirectory(dir=folder, prefix=".unpacking-") as scratch:
            files = {Path(scratch) / PurePosixPath(name).name: x for name, x in parts.items()}
            try:
                fetch(url, files)
                for path, part in files.items():
                    if cause := _alteration(path, part):
                        raise OSError(f"its {path.name} {cause}")
            except (OSError, UserError, zipfile.BadZipFile, zlib.error) as error:
                log.info("That failed: %s", error)
                failures.append(f"{url}: {error}")
            else:
                for path in files:
                    path.replace(folder / path.name)
                return
    raise UserError(
        f"The Zhou split is not under QG_JAX_DATA, and downloading failed ({'; '.join(failures)}). "
        "Put these files, from the archive's QG/dev and QG/test, plain or gzipped, under "
        f"QG_JAX_DATA or {assets.downloads_dir()}:\n  "
        + "\n  ".join(parts)
        + "\nOr use --config.data.split=du, which does not need them."
    )


def _from_archive(url: str, files: Mapping[Path, str]) -> None:
    """`files` gives each target's part, since the archive's QG/test_sample has the same names."""
    assets.download(url, path := next(iter(files)).with_name("redistribute.zip"))
    with zipfile.ZipFile(path) as archive:
        for target, part in files.items():
            wanted = f"QG/{part}/{target.name}"
            found = [name for name in archive.namelist() if f"/{name}".endswith(f"/{wanted}")]
            if len(found) != 1:
                raise OSError(f"the archive holds {wanted} {len(found)} times, not once")
            with staged(target) as scratch:
                scratch.write_bytes(archive.read(found[0]))


def _from_copy(site: str, files: Mapping[Path, str]) -> None:
    for target in files:
        assets.download(f"{site}/{target.name}", target)
