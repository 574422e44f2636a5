"""Writes the file that a user names as `--output`. Every command's goes through here."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from qg_jax.errors import UserError
from qg_jax.runtime.files import staged


def check_output(path: Path | None, inputs: Iterable[Path] = ()) -> None:
    """For before the work that `--output` is to hold. `inputs` are the files that it reads."""
    if path is None:
        return
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise UserError(f"--output must name a file in a folder that exists, not {path}.")
    for source in inputs if path.is_file() else ():
        if source.is_file() and source.samefile(path):
            raise UserError(f"--output would overwrite the input, {source}.")


@contextmanager
def open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """A file appears whole or not at all, and keeps its mode and the symbolic links to it.

    A pipe or a device is written as it is, and so is standard output, for None.
    """
    if path is None:
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif is_stream(path):
        with path.open("ab") as stream:
            yield stream
    else:
        # It has no name until it is whole, so that even a killed job leaves nothing behind.
        (target := path.resolve()).parent.mkdir(parents=True, exist_ok=True)
        with _nameless_beside(target) as held:
            yield held
            held.seek(0)
            with staged(target) as scratch, scratch.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, scratch)
                shutil.copyfileobj(held, file)


def write_output(path: Path, text: str) -> None:
    with open_output(path) as stream:
        stream.write(text.encode())


def _nameless_beside(target: Path) -> IO[bytes]:
    try:
        return tempfile.TemporaryFile(dir=target.parent)
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror}.") from error


def is_stream(path: Path) -> bool:
    """/dev/stdout is one even where the shell has sent it to a file."""
    is_descriptor = path.parent in (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
    return path.exists() and (is_descriptor or not path.is_file())
