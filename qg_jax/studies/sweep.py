"""The `sweep` command: trains the rows of a table, one after another, each in its own workdir."""

import logging
import math
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qg_jax.data.prepare import find_sources, source_digests
from qg_jax.errors import TrainingError, UserError
from qg_jax.runtime import hosts
from qg_jax.runtime.files import staged
from qg_jax.settings import differences, with_values
from qg_jax.stored import resume
from qg_jax.stored.workdir import Workdir
from qg_jax.studies.plan import Planned
from qg_jax.training.dry_run import describe_job
from qg_jax.training.job import settings_in, train, warn_of_kept
from qg_jax.training.results import damage

log = logging.getLogger(__name__)


def sweep(
    plan: Sequence[Planned], folder: Path, stop_after_minutes: float | None, dry_run: bool
) -> dict[str, Any]:
    """A row that fails to train does not hold up the others."""
    deadline = time.monotonic() + 60 * (stop_after_minutes or math.inf)
    plan = _alike(plan, folder)
    # Only a dry run asks for every file: a host that trains from prepared data may lack some.
    jobs = hosts.from_leader(
        lambda: [describe_job(x.settings, folder / x.name) for x in plan if dry_run]
    )
    states = hosts.from_leader(lambda: [_state(run, folder) for run in plan])
    rows: dict[str, Any] = {}
    failures = []
    for n, (run, state) in enumerate(zip(plan, states, strict=True), 1):
        workdir = Workdir(folder / run.name)
        rows[run.name] = {"workdir": str(workdir.path), "found": state}
        if dry_run:
            rows[run.name] |= jobs[n - 1]
            continue
        log.info("Run %d of %d, %s: %s", n, len(plan), run.name, state)
        if state != "finished":
            hosts.from_leader(_adopt_stage_one, run, folder)
            try:
                train(run.settings, workdir.path, (deadline - time.monotonic()) / 60)
            except TrainingError as error:
                log.error("%s failed: %s", run.name, error)
                failures.append(f"{run.name}: {error}")
                continue
        metrics = hosts.from_leader(workdir.read_metrics)
        rows[run.name] |= {part: metrics[part] for part in ("dev", "test")}
    if failures:
        raise TrainingError("\n".join([f"{len(failures)} of {len(plan)} runs failed.", *failures]))
    if not dry_run:
        log.info("For the table and the plots, give %s to qg-jax report", folder)
    return rows


def _alike(plan: Sequence[Planned], folder: Path) -> list[Planned]:
    """The rows that have not begun keep to the recipe of those that have, so that they compare."""

    def followed() -> list[dict[str, Any]]:
        workdirs = [Workdir(folder / run.name) for run in plan]
        begun = [x for x in workdirs if x.config.is_file() and x.holds_work()]
        return [
            differences(resume.following(run.settings, begun[0]), run.settings)
            if begun and workdir not in begun
            else {}
            for run, workdir in zip(plan, workdirs, strict=True)
        ]

    alike = []
    for run, changes in zip(plan, hosts.from_leader(followed), strict=True):
        settings = with_values(run.settings, {key: kept for key, (kept, _) in changes.items()})
        warn_of_kept(settings, run.settings)
        alike.append(run._replace(settings=settings))
    return alike


def _state(run: Planned, folder: Path) -> str:
    """Refuses a workdir of another config or data now, and not hours into the sweep."""
    workdir = Workdir(folder / run.name)
    if not workdir.path.exists():
        return "new"
    settings = settings_in(workdir, run.settings)
    inputs = source_digests(find_sources(settings.data))
    resume.check_inputs(inputs, workdir)
    # Scores outlast a model that was deleted with its checkpoints, to save space.
    can_mend = workdir.steps_saved("xent") and damage(workdir)
    if not can_mend and resume.is_reported(settings, inputs, workdir):
        return "finished"
    resume.require_checkpoints(workdir)
    return "unfinished"


def _adopt_stage_one(run: Planned, folder: Path) -> None:
    """The two runs' configs differ only in a step limit, so one can go on from the other."""
    target = folder / run.name
    if run.stage_one is None or target.exists():
        return
    donor = Workdir(folder / run.stage_one.name)
    try:
        if _state(run.stage_one, folder) != "finished" or not donor.steps_saved("xent"):
            return
    except UserError:  # That folder holds another run.
        return
    log.info("Taking stage one from %s", donor.path)
    with donor.locked(), staged(target) as scratch:
        for part in ("checkpoints/xent", "tensorboard/xent"):
            if (donor.path / part).is_dir():
                shutil.copytree(donor.path / part, scratch / part, copy_function=_link)
        if (curves := donor.curves("xent")).exists():
            (copy := Workdir(scratch).curves("xent")).parent.mkdir()
            shutil.copy(curves, copy)
        shutil.copy(donor.config, scratch)


def _link(source: str, target: str) -> None:
    """These files are never changed once written, so runs can share them."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
