"""Finished runs, read back from their workdirs."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qg_jax.data.prepare import prepare_store
from qg_jax.data.store import Store
from qg_jax.errors import UserError
from qg_jax.evaluation.predictions import Prediction, read_predictions
from qg_jax.settings import Settings
from qg_jax.stored.workdir import Workdir
from qg_jax.studies.tables import TABLES

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class System:
    """Anything that has asked the questions of a test set."""

    name: str
    settings: Settings  # They say how it was tested.
    metrics: dict[str, Any]
    predictions: list[Prediction]

    @functools.cached_property
    def test_set(self) -> list[tuple[Any, ...]]:
        return [(row.id, row.context, row.reference) for row in self.predictions]


@dataclass(frozen=True, eq=False)
class Result(System):
    """A finished run."""

    workdir: Workdir

    def store(self, needs_answer: bool = False) -> Store:
        """The test examples, prepared again if the cache no longer has them."""
        needs_answer = needs_answer or self.settings.model.reads_answer
        store = prepare_store(self.settings.data, "test", needs_answer)
        if [tuple(row) for row in store.ids_and_contexts] != [row[:2] for row in self.test_set]:
            raise UserError(f"The test data has changed since {self.workdir.path} was scored.")
        return store


def read_results(paths: Sequence[Path]) -> tuple[list[Result], list[str]]:
    """The finished runs, and the names of the others. A sweep's folder stands for its runs."""
    found = list(dict.fromkeys(path.resolve() for given in paths for path in _workdirs(given)))
    results, unfinished = [], []
    for path in found:
        is_shared = sum(other.name == path.name for other in found) > 1
        name, workdir = _distinct_name(path, found) if is_shared else path.name, Workdir(path)
        if settings := workdir.reported_settings():
            metrics, rows = workdir.read_metrics(), read_predictions(workdir.predictions)
            results.append(Result(name, settings, metrics, rows, workdir))
        else:
            log.warning("%s has not finished, so it has no scores", path)
            unfinished.append(name)
    if not results:
        raise UserError(f"No run in {', '.join(map(str, paths))} has finished.")
    return results, unfinished


def _workdirs(path: Path) -> list[Path]:
    def is_workdir(folder: Path) -> bool:
        return (folder / "config.json").is_file() and not (folder / "model.safetensors").exists()

    if is_workdir(path):
        return [path]
    order = [name for table in TABLES.values() for name in table]

    def place(folder: Path) -> tuple[int, int, str]:
        row = folder.name.partition("-seed")[0]
        return order.index(row) if row in order else len(order), len(folder.name), folder.name

    if inside := sorted(filter(is_workdir, path.glob("[!.]*")), key=place):
        return inside
    raise UserError(f"{path} is neither a workdir nor a folder of workdirs.")


def _distinct_name(path: Path, others: Sequence[Path]) -> str:
    for n in range(2, len(path.parts)):
        if sum(other.parts[-n:] == path.parts[-n:] for other in others) == 1:
            return "/".join(path.parts[-n:])
    return str(path)
