"""Decides where the rows of train, dev and test come from."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from qg_jax.data import checksums, demo_corpus, piped, squad, templates
from qg_jax.data.settings import PARTS, DataSettings
from qg_jax.errors import UserError
from qg_jax.readers.layouts import column_mapping
from qg_jax.readers.row import Row
from qg_jax.readers.rows import read_rows
from qg_jax.readers.textfile import name_of
from qg_jax.runtime import assets

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 2000  # Of the passages, for each of dev and test.
_STANDARD_INPUT = Path("-")
_BUILT_IN = {"demo": demo_corpus, "templates": templates}


@dataclass(frozen=True)
class Source:
    name: str
    digest: str  # Changes whenever the rows could.
    read: Callable[[Counter[str]], list[Row]]
    is_piped: bool = False  # Then nothing that is made of it may be kept.


def source_of(data: DataSettings, part: str, needs_answer: bool = True) -> Source:
    """Finds, or downloads, the files of one part. They are not read until asked for."""
    lacking = [other for other in PARTS if not getattr(data, other)]
    columns = column_mapping([data.columns], "data.columns")
    if data.train and lacking and part in ("train", *lacking):
        return _split_off(_file(_given(data, "train"), needs_answer, columns), part, lacking)
    if getattr(data, part):
        return _file(_given(data, part), needs_answer, columns)
    if data.split in _BUILT_IN:
        rows = _BUILT_IN[data.split].rows(part)
        digest = assets.fingerprint([dataclasses.astuple(row) for row in rows])
        return Source(f"the {data.split} corpus", digest, lambda _: rows)
    if data.split == "du":
        files = squad.du_files(part)
        return Source(str(files[0]), _digest(files), lambda counts: squad.read_du(files, counts))
    if part == "train":
        return _file(squad.squad_file("train"), needs_answer, {})
    files = squad.zhou_files(part)
    return Source(str(files[0]), _digest(files), lambda counts: squad.read_zhou(files, counts))


def locate(data: DataSettings) -> dict[str, Path | None]:
    """Each file by its key or its published name, or None if it would be downloaded.

    Nothing is read or fetched.
    """
    own = {f"data.{part}": _given(data, part) for part in PARTS if getattr(data, part)}
    return own | _split_files(data)


def caveats(data: DataSettings) -> list[str]:
    """A sentence for each file that stands in for a published one, and differs from it."""
    found = {Path(name).name: path for name, path in _split_files(data).items()}
    return [
        f"{name} is not the published file of that name, so these scores may not compare with "
        "published ones."
        for name, path in found.items()
        if path and name in checksums.FILES and not checksums.is_published(name, path)
    ]


def _split_files(data: DataSettings) -> dict[str, Path | None]:
    if data.train or data.split in _BUILT_IN:
        return {}
    parts = (part for part in PARTS if not getattr(data, part))
    return {name: assets.find_data(name) for x in parts for name in squad.file_names(data.split, x)}


def _given(data: DataSettings, part: str) -> Path:
    if getattr(data, part) == "-":
        if [getattr(data, other) for other in PARTS].count("-") > 1:
            raise UserError("Only one of data.train, data.dev and data.test can be -.")
        return _STANDARD_INPUT
    path = assets.local_path(getattr(data, part), f"data.{part}").expanduser()
    if not path.is_file():
        cause = "is not a regular file" if path.exists() else "does not exist"
        raise UserError(f"data.{part}: {path} {cause}.")
    return path.absolute() if path == _STANDARD_INPUT else path  # As ./- is a file.


def _split_off(whole: Source, part: str, held_out: list[str]) -> Source:
    """By passage, so that no test passage is trained on. It follows from the text alone."""

    def read(counts: Counter[str]) -> list[Row]:
        rows = whole.read(counts if part == "train" else Counter())
        keys = [assets.fingerprint(row.passage.text.casefold().split()) for row in rows]
        passages = sorted(set(keys))
        if len(passages) <= len(held_out):
            raise UserError(
                f"{whole.name} has too few distinct passages ({len(passages)}) to split off "
                f"{' and '.join(held_out)}. Add more, or set data.{held_out[0]}."
            )
        each = max(1, min(round(_HELD_OUT_SHARE * len(passages)), _MOST_HELD_OUT))
        parts = {key: held_out[n // each] for n, key in enumerate(passages[: each * len(held_out)])}
        return [row for row, key in zip(rows, keys, strict=True) if parts.get(key, "train") == part]

    digest = assets.fingerprint([whole.digest, part, held_out])
    return Source(f"{whole.name} (its {part} passages)", digest, read, whole.is_piped)


def _file(path: Path, needs_answer: bool, columns: dict[str, str]) -> Source:
    is_piped = path == _STANDARD_INPUT

    def read(counts: Counter[str]) -> list[Row]:
        with piped.replayed() if is_piped else nullcontext():
            return read_rows(path, counts, needs_answer=needs_answer, columns=columns)

    digest = assets.fingerprint([piped.digest()]) if is_piped else _digest([path])
    digest = assets.fingerprint([digest, columns]) if columns else digest
    return Source(name_of(path), digest, read, is_piped)


def _digest(files: list[Path]) -> str:
    return assets.fingerprint([assets.file_digest(path) for path in files])
