"""One stage's Orbax checkpoints: the two latest, and the one with the best dev score.

Orbax writes a checkpoint in the background. It gets its name only once it is whole and on the
disk, and older ones are deleted only then.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from qg_jax.errors import TrainingError, UserError
from qg_jax.interfaces import Weights
from qg_jax.runtime.files import flush_tree, remove_leftovers, set_aside, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_METADATA_BYTES = 200_000
Arrays = dict[str, np.ndarray]


class TrainState(NamedTuple):
    params: Weights
    optimizer: Any


@dataclass
class Progress:
    """What a stage knows besides its arrays. Data order and random keys follow from `step`."""

    learning_rate: float
    step: int = 0
    evaluated_step: int = 0
    best_step: int = 0  # 0 until the first evaluation.
    best_bleu4: float = 0.0
    stale: int = 0  # Scheduled evaluations since the best.
    examples: int = 0
    seconds: float = 0.0  # In training steps, with the two below, and without evaluations.
    compile_seconds: float = 0.0
    input_wait_seconds: float = 0.0


class Best(NamedTuple):
    params: Weights
    step: int
    bleu4: float | None  # By greedy search on dev.


class Damaged(UserError):
    """A checkpoint that cannot be read, or is not what was written."""


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._best_of: dict[int, int] = {}
        self._writing: tuple[Any, Path] | None = None  # A manager, and the checkpoint it is at.

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isdecimal())

    def latest(self, like: TrainState) -> tuple[TrainState, Progress] | None:
        """The newest sound checkpoint whose best is sound too. Newer ones are set aside."""
        damaged: dict[int, Damaged] = {}
        for step in reversed(self.steps()):
            try:
                state, progress = self.load(step, like)
                if progress.best_step not in (0, step):
                    self._read(progress.best_step)
            except Damaged as error:
                damaged[step] = error
                continue
            for newer, cause in damaged.items():
                aside = set_aside(self.folder / str(newer))
                log.warning("%s Going back to step %d, and keeping %s.", cause, step, aside)
            return state, progress
        if damaged:
            raise UserError(
                f"{damaged[max(damaged)]} No checkpoint that is left can do without it. Restore "
                "it, or give another --workdir to train anew."
            )
        return None

    def best(self) -> Best | None:
        """The best so far, or the latest if none has been scored.

        It moves nothing, so a job may be at work in the folder.
        """
        for step in reversed(self.steps()):
            with contextlib.suppress(Damaged):
                arrays, latest = self._read(step)
                if latest.best_step not in (0, step):
                    arrays = self._read(step := latest.best_step)[0]
                named = (name for name in arrays if name.startswith("params."))
                params = {name.removeprefix("params."): arrays[name] for name in named}
                return Best(params, step, latest.best_bleu4 if latest.best_step else None)
        return None

    def load(self, step: int, like: TrainState) -> tuple[TrainState, Progress]:
        """On the host. Arrays of another architecture than `like`'s are refused."""
        wanted, (found, progress) = _by_name(like), self._read(step)
        for name in sorted({*wanted, *found}):
            shapes = [tree[name].shape if name in tree else "absent" for tree in (found, wanted)]
            if shapes[0] != shapes[1]:
                raise UserError(
                    f"{self.folder / str(step)} belongs to another architecture: "
                    f"{name} is {shapes[0]} there, but {shapes[1]} in the config's model."
                )
        return jax.tree.unflatten(jax.tree.structure(like), [found[n] for n in wanted]), progress

    def save(self, state: TrainState, progress: Progress) -> None:
        """Returns once the arrays are copied. `wait` tells whether they were written."""
        self.wait()
        arrays, path = jax.device_get(_by_name(state)), self.folder / str(progress.step)
        header: dict[str, Any] = {"format_version": FORMAT_VERSION, **dataclasses.asdict(progress)}
        header["sha256"] = _digest(arrays, header)
        with self._explaining_failure():
            self.folder.mkdir(parents=True, exist_ok=True)
            remove_leftovers(self.folder)
            self._require_room(arrays)
            if path.exists():  # An evaluation has followed. The arrays are the same.
                write_json(path / "progress" / "metadata", header)
            else:
                self._start(path, arrays, header)
        self._best_of[progress.step] = progress.best_step

    def wait(self) -> None:
        """For the checkpoint that is being written, if there is one."""
        writing, self._writing = self._writing, None
        if writing:
            with self._explaining_failure(incomplete=writing[1]):
                writing[0].close()

    def _start(self, path: Path, arrays: Arrays, header: dict[str, Any]) -> None:
        import orbax.checkpoint as ocp  # Late, since it takes a second that a first step can spare.
        from orbax.checkpoint import checkpoint_managers as keep

        # The one before is the way back, so its best must stay too. If that is unknown, all stay.
        bests = [header["best_step"], *map(self._best_of.get, self.steps()[-1:])]
        latest = keep.LatestN(None if None in bests else 2)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=keep.AnyPreservationPolicy([latest, keep.CustomSteps(bests)]),
            async_options=ocp.AsyncOptions(post_finalization_callback=lambda: _flush(path)),
            multiprocessing_options=_leader_alone(),
            cleanup_tmp_directories=True,
            create=False,
        )
        manager = ocp.CheckpointManager(
            self.folder.absolute(), options=options, handler_registry=_handlers()
        )
        self._writing = manager, path
        items = {"state": ocp.args.StandardSave(arrays), "progress": ocp.args.JsonSave(header)}
        manager.save(header["step"], args=ocp.args.Composite(**items), force=True)

    @contextlib.contextmanager
    def _explaining_failure(self, incomplete: Path | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax passes on whatever its storage layer raises.
            if incomplete:
                for path in _with_scratch(incomplete):
                    shutil.rmtree(path, ignore_errors=True)
            raise TrainingError(
                f"Could not write a checkpoint in {self.folder}: {_one_line(error)}. "
                "Earlier ones are kept, and the same command resumes from the latest."
            ) from error

    def _require_room(self, arrays: Arrays) -> None:
        """Orbax's threads would bury the cause in tracebacks."""
        needed = sum(array.nbytes for array in arrays.values()) + _METADATA_BYTES
        disk = shutil.disk_usage(self.folder)
        if disk.total and disk.free < needed:  # Some mounts report no size.
            raise OSError(
                f"the disk is full ({needed / 1e6:.1f} MB needed, {disk.free / 1e6:.1f} MB free)"
            )

    def _read(self, step: int) -> tuple[Arrays, Progress]:
        path = self.folder / str(step)
        try:
            arrays, header = _restore(path)
            version, digest = header["format_version"], header.pop("sha256", None)
        except Exception as error:  # Orbax raises a bare Exception for an unreadable array.
            raise Damaged(f"The checkpoint {path} is damaged ({_one_line(error)}).") from error
        if version != FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}, and this release reads "
                f"version {FORMAT_VERSION}. Upgrade qg_jax."
            )
        if digest != _digest(arrays, header):
            raise Damaged(f"The checkpoint {path} is damaged (its checksum does not match).")
        del header["format_version"]
        progress = Progress(**header)
        self._best_of[step] = progress.best_step
        return arrays, progress


def _with_scratch(path: Path) -> list[Path]:
    """A checkpoint's folder, under its own name or the one that it has while it is written."""
    return [*path.parent.glob(path.name), *path.parent.glob(f"{path.name}.orbax-*")]


def _flush(path: Path) -> None:
    for folder in _with_scratch(path):
        flush_tree(folder)


def _leader_alone() -> Any:
    """Orbax must wait for no other process, since only the leader has checkpoints.

    It writes NumPy arrays only in its process 0, so it must count as the coordinator does, to whom
    the leader is 0. On a TPU slice, JAX's own index follows the wiring.
    """
    import orbax.checkpoint as ocp
    from absl import flags

    flags.FLAGS.set_default("experimental_orbax_use_distributed_process_id", True)
    flags.FLAGS.mark_as_parsed()
    me = ocp.multihost.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})


def _handlers() -> Any:
    import orbax.checkpoint as ocp

    registry = ocp.DefaultCheckpointHandlerRegistry()
    arrays = ocp.StandardCheckpointHandler(multiprocessing_options=_leader_alone())
    header = ocp.JsonCheckpointHandler(multiprocessing_options=_leader_alone())
    for item, kind, handler in (
        ("state", ocp.args.StandardSave, arrays),
        ("state", ocp.args.StandardRestore, arrays),
        ("progress", ocp.args.JsonSave, header),
        ("progress", ocp.args.JsonRestore, header),
    ):
        registry.add(item, kind, handler)
    return registry


def _restore(path: Path) -> tuple[Arrays, dict[str, Any]]:
    import orbax.checkpoint as ocp

    options = ocp.CompositeOptions(multiprocessing_options=_leader_alone())
    both = ocp.CompositeCheckpointHandler(composite_options=options, handler_registry=_handlers())
    items = ocp.args.Composite(state=ocp.args.StandardRestore(), progress=ocp.args.JsonRestore())
    with ocp.Checkpointer(both, multiprocessing_options=_leader_alone()) as checkpointer:
        found = checkpointer.restore(path.absolute(), args=items)
    return {name: np.asarray(x) for name, x in found["state"].items()}, dict(found["progress"])


def _digest(arrays: Arrays, header: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__


def _by_name(state: TrainState) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
