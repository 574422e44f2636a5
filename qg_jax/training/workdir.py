"""A run's folder. It belongs to one config, one data set, and one job at a time."""

import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from qg_jax.errors import UserError
from qg_jax.metrics.scores import Scores
from qg_jax.objectives.settings import STAGES, STEP_LIMITS
from qg_jax.runtime import assets
from qg_jax.runtime.files import read_versioned, write_json
from qg_jax.settings import Settings, differences, from_dict, to_dict

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
# Keys that shipped configs set, and that an earlier release lacked.
_LATER_KEYS = ("scst.bleu", "decode.fit_length", "model.unknown_words", "scst.beam_samples")
_REMEDY = "Give another --workdir to start a new run."


class Workdir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.metrics = path / "metrics.json"
        self.predictions = path / "predictions.jsonl"
        self.dev_predictions = path / "dev_predictions.jsonl"
        self.tensorboard = path / "tensorboard"
        self._config = path / "config.json"
        self._record: dict[str, Any] = {}

    def curves(self, stage_folder: str) -> Path:
        return self.path / "curves" / f"{stage_folder}.jsonl"

    def later_keys(self) -> list[str]:
        """Those that did not exist when this folder's run began."""
        if not self._config.is_file():
            return []
        stored = read_versioned(self._config, FORMAT_VERSION)
        pairs = (key.split(".") for key in _LATER_KEYS)
        absent = [f"{group}.{name}" for group, name in pairs if name not in stored.get(group, {})]
        return list(dict.fromkeys([*stored.get("run", {}).get("later_keys", []), *absent]))

    def starting_model(self) -> str | None:
        """The digest of the weights that the run began from, if it has a checkpoint."""
        saved = any(path.name.isdecimal() for path in self.checkpoints.glob("xent/*"))
        if not (saved and self._config.is_file()):
            return None
        record = read_versioned(self._config, FORMAT_VERSION).get("run", {})
        return record.get("inputs", {}).get("starting model")

    def check(self, settings: Settings, inputs: Mapping[str, str] | None = None) -> None:
        """Refuses a folder that holds another run. Writes nothing."""
        nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            cause = "is not writable" if nearest.is_dir() else "is a file"
            raise UserError(f"Cannot use the workdir {self.path}: {nearest} {cause}.")
        if not self._config.exists():
            for path in (self.checkpoints, self.model, self.metrics, self.predictions):
                if path.exists():
                    raise UserError(f"{self.path} holds {path.name} but no config.json. {_REMEDY}")
            return
        if (self.path / "model.safetensors").exists():
            raise UserError(f"{self.path} is a model folder, not a workdir. {_REMEDY}")
        stored = read_versioned(self._config, FORMAT_VERSION)
        self._record, before = stored.pop("run", {}), from_dict(stored)
        if later := self.later_keys():
            self._record["later_keys"] = later
        # Release 0.2.0 recorded no limits, so its stages are taken to have those of its config.
        folders = [path.name for path in sorted(self.checkpoints.glob("*"))]
        limits = {name: limit for name in folders if (limit := _decay_limit(before, name))}
        if limits:
            self._record["decay_limits"] = limits | self._record.get("decay_limits", {})
        changes = [
            f"{key} is {old!r} there, not {new!r}"
            for key, (new, old) in differences(settings, before).items()
            if key not in STEP_LIMITS
        ]
        if changes:
            raise UserError(
                f"{self.path} holds a run with another config: {'; '.join(changes)}. {_REMEDY}"
            )
        known = self._record.get("inputs", {}) if self._holds_work() else {}
        if changed := [name for name, now in (inputs or {}).items() if known.get(name, now) != now]:
            hint = ""
            if set(changed) <= {"vocabulary", "vectors"}:  # The same text, prepared otherwise.
                hint = assets.version_hint(settings.data.parser, settings.data.vectors)
            raise UserError(
                f"{self.path} holds a run on other data: its {' and '.join(changed)} changed "
                f"since it began. {_REMEDY}{hint}"
            )

    def _holds_work(self) -> bool:
        """A try that ended before it saved anything does not bind the folder to its data."""
        results = (self.model, self.metrics, self.predictions)
        return any(self.checkpoints.glob("*/*")) or any(path.exists() for path in results)

    def reported_settings(self) -> Settings | None:
        """The config to which the scores belong, if there are any. A raised limit is not in it."""
        if not (self.metrics.is_file() and self.predictions.is_file()):
            return None
        path = next(filter(Path.is_file, [self.model / "config.json"]), self._config)
        stored = read_versioned(path, FORMAT_VERSION)
        stored.pop("run", None)
        return from_dict(stored)

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"Another job is running in {self.path}. {_REMEDY}") from None
        except OSError as error:
            raise UserError(
                f"Cannot write to the workdir {self.path}: {error.strerror}."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def begin(self, settings: Settings, inputs: Mapping[str, str]) -> None:
        if self._record.get("inputs", inputs) != inputs:  # An earlier try scored on other data.
            self._record.pop("dev_before", None)
        self._settings = settings
        self._record |= {"inputs": dict(inputs), "resumed_from": self.resumed_from}
        self._write()

    def limit_of(self, stage_folder: str) -> int | None:
        """The step at which that stage's learning rate was to reach 0, if it decays."""
        return self._record.get("decay_limits", {}).get(stage_folder)

    def note_limit(self, stage_folder: str) -> None:
        if limit := _decay_limit(self._settings, stage_folder):
            self._record.setdefault("decay_limits", {})[stage_folder] = limit
            self._write()

    @property
    def dev_before(self) -> Scores | None:
        """The dev scores of the model that the run started from."""
        return self._record.get("dev_before")

    def note_dev_before(self, scores: Scores) -> None:
        self._record["dev_before"] = scores
        self._write()

    @property
    def resumed_from(self) -> list[dict[str, Any]]:
        return list(self._record.get("resumed_from", []))

    def note_resume(self, stage: str, step: int) -> None:
        self._record["resumed_from"].append({"stage": stage, "step": step})
        self._write()

    def _write(self) -> None:
        config = to_dict(self._settings)
        write_json(self._config, {"format_version": FORMAT_VERSION, **config, "run": self._record})


def as_begun(settings: Settings, later_keys: list[str], warns: bool = True) -> Settings:
    """A run goes on by the recipe that it began with, though its config file has gained a key."""
    changed = differences(settings, Settings())
    for key in (key for key in later_keys if key in changed):
        (group, name), default = key.split("."), changed[key][1]
        if warns:
            log.warning("This run began before %s existed, and keeps %r for it", key, default)
        values: Any = {group: dataclasses.replace(getattr(settings, group), **{name: default})}
        settings = dataclasses.replace(settings, **values)
    return settings


def _decay_limit(settings: Settings, stage_folder: str) -> int | None:
    name = stage_folder.partition("-")[0]
    decays = name in STAGES and getattr(settings, name).decay_share
    return getattr(settings, name).max_steps if decays else None
