"""What a command may do with the run that its workdir holds: all but change the steps taken."""

import logging
from collections.abc import Mapping

from qg_jax.errors import UserError
from qg_jax.keys import AUTO
from qg_jax.objectives.settings import STAGES
from qg_jax.settings import Settings, differences, with_values
from qg_jax.stored.workdir import REMEDY, Workdir

log = logging.getLogger(__name__)

# These change nothing beyond rounding. A file counts by its content, wherever it lies.
_INCIDENTAL = {"accumulation_steps", "checkpoint_minutes"}
_INCIDENTAL |= {"data.train", "data.dev", "data.test", "data.parser", "data.vectors"}
_LIMITS = {f"{stage}.{name}" for stage in STAGES for name in ("max_steps", "stop_after")}
_FINAL_SEARCH = {"decode.beam_size", "decode.fit_length"}
_BEAM = {"decode.length_power", "decode.avoid_loops"}

TEST_DATA = "test data"
# The input's name where init_from moves on by itself, as a shipped model or a running job does.
MOVING_START = "starting weights"


def resumed(asked: Settings, workdir: Workdir) -> Settings:
    """The settings to go on by. It refuses a folder that holds another run, and writes nothing."""
    workdir.require_usable()
    if not workdir.holds_work():
        return asked
    settings, stored = following(asked, workdir), workdir.settings()
    changes = [
        f"{key} is {old!r} there, not {new!r}"
        for key, (new, old) in differences(settings, stored).items()
        if _shaped_the_steps(key, stored, workdir)
    ]
    if changes:
        raise UserError(
            f"{workdir.path} holds a run with another config: {'; '.join(changes)}. {REMEDY} "
            "To go on with this one as it is, leave out --config."
        )
    for stage in STAGES:
        _check_limit(stage, settings, stored, workdir)
    return settings


def following(asked: Settings, workdir: Workdir) -> Settings:
    """With what `auto` became in that run, and what the run inherits from an earlier release."""
    stored, inherited = workdir.settings(), {*workdir.record()["inherited"]} - asked.overridden
    if asked.model.family != stored.model.family:
        return asked
    return with_values(
        asked,
        {
            key: old
            for key, (new, old) in differences(asked, stored).items()
            if (_shaped_the_steps(key, stored, workdir) if new == AUTO else key in inherited)
        },
    )


def check_inputs(inputs: Mapping[str, str], workdir: Workdir) -> None:
    """Refuses other data than the steps were taken on. `inputs` are fingerprints, by name."""
    known = workdir.record()["inputs"] if workdir.holds_work() else {}
    changed = [name for name, now in inputs.items() if known.get(name, now) != now]
    if changed := [name for name in changed if name not in (TEST_DATA, MOVING_START)]:
        raise UserError(
            f"{workdir.path} holds a run on other data: its {' and '.join(changed)} changed "
            f"since it began. {REMEDY}"
        )


def is_reported(settings: Settings, inputs: Mapping[str, str], workdir: Workdir) -> bool:
    """Whether the workdir has the results that this job would end with."""
    if (reported := workdir.reported_settings()) is None or _is_new_test(inputs, workdir):
        return False
    changed = differences(settings, reported).keys() - _INCIDENTAL
    if settings.decode.fit_length:  # The model has the power that was found.
        changed -= {"decode.length_power"}
    if not (settings.scst.max_steps or reported.scst.max_steps):
        changed = {key for key in changed if not key.startswith("scst.")}
    return not changed


def require_checkpoints(workdir: Workdir) -> None:
    """Without those of a stage that has been trained, a job would train over its results."""
    scst = workdir.steps_taken("scst")
    for stage, is_trained in (("xent", workdir.has_results() or scst), ("scst", scst)):
        if is_trained and not workdir.steps_saved(stage):
            raise UserError(
                f"The checkpoints of {stage} are gone from {workdir.path}, so its run cannot go "
                "on, and nothing there was changed. To score its model in another way, use "
                "evaluate. To train that model further, give another --workdir and "
                f"--config.init_from={workdir.path}."
            )


def begin(settings: Settings, inputs: Mapping[str, str], workdir: Workdir) -> None:
    """Stores the config and the inputs that the job goes on with."""
    record = workdir.record()
    if not workdir.holds_work():
        record = {"inputs": dict(inputs)}
    elif _is_new_test(inputs, workdir) and (shelf := workdir.shelve()):
        log.info("The results on the earlier test data are kept in %s", shelf)
    record["inputs"] = {**inputs, **record["inputs"], TEST_DATA: inputs[TEST_DATA]}
    workdir.write(settings, record)


def _is_new_test(inputs: Mapping[str, str], workdir: Workdir) -> bool:
    return workdir.record()["inputs"].get(TEST_DATA, inputs[TEST_DATA]) != inputs[TEST_DATA]


def _shaped_the_steps(key: str, stored: Settings, workdir: Workdir) -> bool:
    if key in _INCIDENTAL | _LIMITS | _FINAL_SEARCH:
        return False
    if key in _BEAM:
        return stored.scst.beam_samples and workdir.steps_taken("scst") > 0
    return not key.startswith("scst.") or workdir.steps_taken("scst") > 0


def _check_limit(stage: str, settings: Settings, stored: Settings, workdir: Workdir) -> None:
    steps, keys = workdir.steps_taken(stage), getattr(settings, stage)
    new, old = keys.max_steps, getattr(stored, stage).max_steps
    if steps > new:
        raise UserError(
            f"{workdir.path} is at step {steps} of {stage}, past {stage}.max_steps ({new}). "
            "Raise the limit, or give another --workdir."
        )
    # A decay ends at the step limit, so another limit would have given those steps other rates.
    if old not in (new, 0) and keys.decays_before(steps, min(old, new)):
        raise UserError(
            f"{workdir.path} took {steps} steps of {stage} with a learning rate that falls to 0 at "
            f"step {old}, so {stage}.max_steps cannot become {new}. Keep the limit. To train a "
            f"finished model further, give another --workdir and --config.init_from={workdir.path}."
        )
