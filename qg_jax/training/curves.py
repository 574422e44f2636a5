"""A stage's curves, as a JSON Lines log and for TensorBoard. Only the leader writes them."""

import json
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import text

from qg_jax.evaluation.predictions import Prediction
from qg_jax.runtime import hosts
from qg_jax.runtime.files import write_text
from qg_jax.stored import migrate
from qg_jax.stored.workdir import Workdir

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 30
_SAMPLES = 8


class Curves:
    """Curves that cannot be written bring one warning, and training goes on without them."""

    def __init__(self, workdir: Workdir, folder: str, stage: str, first_step: int) -> None:
        """`folder` is the name that the stage's files have in the workdir."""
        self._path, self._flushed_at = workdir.curves(folder), time.monotonic()
        self._is_writing = hosts.is_leader()
        if self._is_writing:
            with self._tolerating_failure():
                if first_step == 1 and any(_lines(workdir, folder)):
                    shelf = workdir.shelve(self._path, workdir.tensorboard / folder)
                    log.warning(
                        "%s has no checkpoint, so it starts anew. Its curves so far are kept in %s",
                        stage,
                        shelf,
                    )
                # Written anew, without a line that a kill cut, or steps past the last checkpoint.
                kept = (line for line in _lines(workdir, folder) if line["step"] < first_step)
                write_text(self._path, "".join(json.dumps(line) + "\n" for line in kept))
                self._events = _Events(workdir.tensorboard / folder, stage, first_step)
                self._log = self._path.open("a", encoding="utf-8", newline="\n")

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        if self._is_writing:
            with self._tolerating_failure():
                self._log.write(json.dumps({"step": step, **values}) + "\n")
                self._events.scalars(step, values)
        if time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
            self.flush()

    def evaluation(
        self, step: int, scores: Mapping[str, float], predictions: Sequence[Prediction]
    ) -> None:
        self.scalars(step, {f"dev_{name}": value for name, value in scores.items()})
        if self._is_writing:
            with self._tolerating_failure():
                self._events.questions(step, predictions)
        self.flush()

    def flush(self) -> None:
        self._flushed_at = time.monotonic()
        if self._is_writing:
            with self._tolerating_failure():
                self._log.flush()
                self._events.flush()

    def close(self) -> None:
        if self._is_writing:
            with self._tolerating_failure():
                self._log.close()
                self._events.close()
        self._is_writing = False

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning("No more curves are written to %s: %s.", self._path, error.strerror)
            self._is_writing = False


class _Events:
    """TensorBoard's files.

    It writes in the caller's thread: SummaryWriter's dies on a full disk, and blocks the run.
    """

    def __init__(self, folder: Path, stage: str, first_step: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._stage = stage
        self._writer = EventsWriter(str(folder / "events"), f".{time.time_ns()}")
        # This hides what a killed job logged after its last checkpoint.
        self._write(first_step, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        named = [{"tag": f"{self._stage}/{name}", "simple_value": x} for name, x in values.items()]
        self._write(step, summary={"value": named})

    def questions(self, step: int, predictions: Sequence[Prediction]) -> None:
        # TensorBoard renders Markdown, in which an indented block stays plain text.
        blocks = [
            "\n".join(
                f"    {name:<10} {' '.join(getattr(row, name).split())}"
                for name in ("context", "reference", "question")
            )
            for row in predictions[:_SAMPLES]
        ]
        self._write(step, summary=text(f"{self._stage}/questions", "\n\n".join(blocks)))

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _write(self, step: int, **content: object) -> None:
        self._writer.write_event(Event(wall_time=time.time(), step=step, **content))


def read_curves(workdir: Workdir, folder: str) -> dict[str, dict[int, float]]:
    """Each metric's values by step. A step that was taken again has its later value."""
    curves: dict[str, dict[int, float]] = {}
    for line in _lines(workdir, folder):
        for name in line.keys() - {"step"}:
            curves.setdefault(name, {})[line["step"]] = line[name]
    return {name: dict(sorted(points.items())) for name, points in curves.items()}


def _lines(workdir: Workdir, folder: str) -> Iterator[dict[str, Any]]:
    if not (path := workdir.curves(folder)).exists():
        yield from migrate.curves_from_events(workdir.tensorboard / folder)
        return
    for number, raw in enumerate(path.read_bytes().splitlines(), 1):
        try:
            line = json.loads(raw)
            line["step"] = int(line["step"])
        except (ValueError, TypeError, KeyError):
            log.warning("%s, line %d is damaged, and is left out of the curves", path, number)
        else:
            yield line
