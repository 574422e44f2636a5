"""Keeps a long job's finished work, so that the same command can go on from there."""

import hashlib
import json
import logging
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import qg_jax
from qg_jax.errors import UserError
from qg_jax.runtime import assets

log = logging.getLogger(__name__)

_NONCE_BYTES = 16


class Journal:
    """Each result is under a fingerprint of all that it follows from, so none can be stale.

    It is enciphered with the same, which includes the user's text. So a job that stops leaves
    nothing that can be read without that text, which may have been piped in and be on no disk.
    """

    def __init__(self, database: sqlite3.Connection, job: Any) -> None:
        self._database, self._has_resumed = database, False
        self._job = assets.fingerprint([qg_jax.__version__, job])

    def get(self, work: Any) -> Any:
        found = self._database.execute("SELECT result FROM done WHERE work = ?", [self._key(work)])
        if (row := found.fetchone()) and not self._has_resumed:
            log.info("Resuming: the questions that an earlier run finished are used again")
            self._has_resumed = True
        return row and json.loads(self._cipher(work, row[0][:_NONCE_BYTES], row[0][_NONCE_BYTES:]))

    def put(self, work: Any, result: Any) -> None:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + self._cipher(work, nonce, json.dumps(result).encode())
        self._database.execute("REPLACE INTO done VALUES (?, ?)", [self._key(work), sealed])

    def _key(self, work: Any) -> str:
        return assets.fingerprint(["sealed", self._job, work])

    def _cipher(self, work: Any, nonce: bytes, text: bytes) -> bytes:
        """Its own inverse. SHAKE-256 gives the key stream, as Python ships no cipher."""
        secret = json.dumps([self._job, work], sort_keys=True).encode()
        stream = hashlib.shake_256(nonce + secret).digest(len(text))
        return (int.from_bytes(text) ^ int.from_bytes(stream)).to_bytes(len(text))


@contextmanager
def open_journal(output: Path, job: Any) -> Iterator[Journal | None]:
    """It is in the cache, and is deleted once the job is done."""
    try:
        path = assets.private_file("jobs", f"{assets.fingerprint(str(output.resolve()))}.sqlite")
    except UserError as error:
        log.warning("This job cannot be resumed if it stops. %s", error)
        yield None
        return
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS done (work TEXT PRIMARY KEY, result BLOB)")
            yield Journal(database, job)
    except sqlite3.Error as error:
        raise UserError(
            f"Cannot keep the job's progress in {path}: {error}. Delete that file, or set "
            "QG_JAX_CACHE to a folder that has room."
        ) from error
    path.unlink(missing_ok=True)
