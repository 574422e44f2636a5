"""A run's folder. It belongs to one config, one data set, and one job at a time."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from qg_jax.errors import UserError
from qg_jax.runtime import hosts
from qg_jax.runtime.files import write_json
from qg_jax.settings import Settings, flatten, from_dict, to_dict
from qg_jax.stored import migrate
from qg_jax.stored.checkpoints import Checkpoints

REMEDY = "Give another --workdir to start a new run."


class Workdir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.model = path / "model"
        self.frozen = path / "frozen"  # With a checkpoint, it is the model of an unfinished run.
        self.metrics = path / "metrics.json"
        self.predictions = path / "predictions.jsonl"
        self.dev_predictions = path / "dev_predictions.jsonl"
        self.tensorboard = path / "tensorboard"
        self._results = self.metrics, self.predictions, self.dev_predictions, self.model

    def checkpoints(self, stage_folder: str) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints" / stage_folder)

    def curves(self, stage_folder: str) -> Path:
        return self.path / "curves" / f"{stage_folder}.jsonl"

    def stage_folder(self, stage: str) -> str:
        """The latest. A new best model of the first stage starts the second anew, in another."""
        starts = (x.name.rpartition("-")[2] for x in self.path.glob("checkpoints/scst-from-*"))
        latest = max((int(start) for start in starts if start.isdecimal()), default=0)
        return scst_folder(latest) if stage == "scst" else stage

    def steps_saved(self, stage: str) -> int:
        return max(self.checkpoints(self.stage_folder(stage)).steps(), default=0)

    def steps_taken(self, stage: str) -> int:
        """As far as its checkpoints or its results tell."""
        reported = {}
        with suppress(UserError):
            reported = self.read_metrics()["run"]["stages"].get(stage, {})
        return self.steps_saved(stage) or reported.get("step", 0)

    def has_results(self) -> bool:
        return any(path.exists() for path in self._results)

    def holds_work(self) -> bool:
        """A try that ended before it saved anything does not bind the folder to its config."""
        return self.has_results() or any(map(self.steps_saved, ("xent", "scst")))

    def settings(self) -> Settings:
        stored = migrate.workdir_config(self.path)
        return from_dict({name: x for name, x in stored.items() if name != "run"})

    def record(self) -> dict[str, Any]:
        """What `config.json` says of the run, beside its config."""
        stored = migrate.workdir_config(self.path).get("run", {}) if self.config.exists() else {}
        return {"inputs": {}, "inherited": [], "resumed_from": []} | stored

    def write(self, settings: Settings, record: Mapping[str, Any]) -> None:
        content = {"format_version": migrate.FORMAT_VERSION, **to_dict(settings), "run": record}
        write_json(self.config, content)

    def note(self, **entries: Any) -> None:
        self.write(self.settings(), self.record() | entries)

    def note_resume(self, stage: str, step: int) -> None:
        self.note(resumed_from=[*self.record()["resumed_from"], {"stage": stage, "step": step}])

    def read_metrics(self) -> dict[str, Any]:
        return migrate.metrics(self.path)

    def reported_settings(self) -> Settings | None:
        """The config to which the scores belong, if there are any. A raised limit is not in it."""
        if not (self.metrics.is_file() and self.predictions.is_file()):
            return None
        if not (self.model / "config.json").is_file():
            return self.settings()
        stored = migrate.model_config(self.model)
        return from_dict({name: x for name, x in stored.items() if name != "sha256"})

    def shelve(self, *paths: Path) -> Path | None:
        """Moves files that are about to be made anew, by default the results, to `earlier/N`."""
        if not (found := [path for path in paths or self._results if path.exists()]):
            return None
        shelves = (self.path / "earlier" / str(n) for n in itertools.count(1))
        (shelf := next(path for path in shelves if not path.exists())).mkdir(parents=True)
        for path in found:  # The scores first, so that they never describe another model.
            path.rename(shelf / path.name)
        return shelf

    def require_usable(self) -> None:
        nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            cause = "is not writable" if nearest.is_dir() else "is a file"
            raise UserError(f"Cannot use the workdir {self.path}: {nearest} {cause}.")
        if (self.path / "model.safetensors").exists():
            raise UserError(f"{self.path} is a model folder, not a workdir. {REMEDY}")
        for path in (self.path / "checkpoints", self.frozen, *self._results):
            if path.exists() and not self.config.exists():
                raise UserError(f"{self.path} holds {path.name} but no config.json. {REMEDY}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"Another job is running in {self.path}. {REMEDY}") from None
        except OSError as error:
            raise UserError(
                f"Cannot write to the workdir {self.path}: {error.strerror}."
            ) from error
        try:
            yield
        finally:
            lock.release()


def scst_folder(start: int) -> str:
    """For a second stage that starts from that step of the first."""
    return f"scst-from-{start}"


def stored_settings(path: Path) -> Settings:
    """The config of the run in a workdir, as if each key had been given."""

    def read() -> dict[str, Any]:
        (workdir := Workdir(path)).require_usable()
        if not workdir.config.is_file():
            raise UserError(f"{path} holds no run to go on with. Give --config to start one.")
        return to_dict(workdir.settings())

    settings = from_dict(hosts.from_leader(read))
    return dataclasses.replace(settings, given=frozenset(flatten(settings)))
