"""Keeps a long job's finished work, so that the same command can go on from there."""

import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import qg_jax
from qg_jax.errors import UserError
from qg_jax.runtime import assets

log = logging.getLogger(__name__)


class Journal:
    """Each result is under a fingerprint of all that it follows from, so none can be stale."""

    def __init__(self, database: sqlite3.Connection, job: Any) -> None:
        self._database, self._has_resumed = database, False
        self._job = assets.fingerprint([qg_jax.__version__, job])

    def get(self, work: Any) -> Any:
        found = self._database.execute("SELECT result FROM done WHERE work = ?", [self._key(work)])
        if (row := found.fetchone()) and not self._has_resumed:
            log.info("Resuming: the questions that an earlier run finished are used again")
            self._has_resumed = True
        return row and json.loads(row[0])

    def put(self, work: Any, result: Any) -> None:
        row = self._key(work), json.dumps(result)
        self._database.execute("REPLACE INTO done VALUES (?, ?)", row)

    def _key(self, work: Any) -> str:
        return assets.fingerprint([self._job, work])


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
            database.execute("CREATE TABLE IF NOT EXISTS done (work TEXT PRIMARY KEY, result TEXT)")
            yield Journal(database, job)
    except sqlite3.Error as error:
        raise UserError(
            f"Cannot keep the job's progress in {path}: {error}. Delete that file, or set "
            "QG_JAX_CACHE to a folder that has room."
        ) from error
    path.unlink(missing_ok=True)
