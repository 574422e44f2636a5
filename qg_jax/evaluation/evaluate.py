"""The `evaluate` command: a saved model's questions on a test set, and their scores."""

import dataclasses
import logging
from contextlib import ExitStack
from pathlib import Path

import jax

from qg_jax.data.prepare import prepare_store
from qg_jax.data.settings import DataSettings
from qg_jax.evaluation.predict import BeamSearch
from qg_jax.evaluation.predictions import scored, write_predictions
from qg_jax.evaluation.score import final_scores
from qg_jax.keys import AUTO
from qg_jax.metrics.scores import Scores
from qg_jax.runtime import compiler, devices, hosts
from qg_jax.runtime.journal import open_journal
from qg_jax.runtime.provenance import weights_digest
from qg_jax.settings import Settings, differences, flatten
from qg_jax.stored.model_folder import SavedModel
from qg_jax.writers.output import check_output

log = logging.getLogger(__name__)


def evaluate(model: SavedModel, settings: Settings, output: Path | None) -> Scores:
    """The `evaluate` command. The settings give the data and the search, never the model."""
    hosts.from_leader(check_output, output, _own_files(settings.data))
    if other := [key for key in differences(settings, model.settings) if key.startswith("model.")]:
        log.warning("The model keeps its own architecture. Not used: %s", ", ".join(other))
    warn_of_leak(model.settings.data, settings.data)
    if settings.dtype == AUTO:  # As its own run did, so that the scores are that run's.
        settings = dataclasses.replace(settings, dtype=model.settings.dtype)
    needs_answer = model.settings.model.reads_answer
    store = hosts.leader_first(lambda: prepare_store(settings.data, "test", needs_answer))
    job = {
        "config": flatten(settings),
        "model": weights_digest(model.params),
        "test data": weights_digest(store.arrays._asdict()),
    }
    for what, value in job.items():
        hosts.require_same(what, value)
    compiler.set_up()
    with ExitStack() as held:
        more = f"--config.accumulation_steps={2 * settings.accumulation_steps}"
        held.enter_context(devices.explaining_memory(f"Add {more}, to search fewer rows at once."))
        journal = None
        # Hosts must search the same batches, and each has a cache of its own.
        # A journal holds questions, and those on piped text must stay off the disk.
        is_piped = (settings.data.test or settings.data.train) == "-"
        if output is not None and jax.process_count() == 1 and not is_piped:
            examples = [repr(store.example(row)) for row in range(len(store))]
            work = [job, flatten(model.settings), examples]
            journal = held.enter_context(open_journal(output, work))
        predictions = BeamSearch(model, settings)(model.params, store, "test", journal)
        if output is not None:
            hosts.from_leader(write_predictions, output, predictions)
    return hosts.from_leader(final_scores, [scored(predictions)])[0]


def _own_files(data: DataSettings) -> list[Path]:
    """The user's own files, whether or not this command reads them."""
    names = data.train, data.dev, data.test, data.vectors
    return [Path(name).expanduser() for name in names if name]


def warn_of_leak(trained_on: DataSettings, tested_on: DataSettings) -> None:
    is_zhou = trained_on.split == "zhou" and not trained_on.train
    if is_zhou and tested_on.split == "du" and not tested_on.test:
        log.warning(
            "This model was trained on the Zhou split, which holds the Du split's test articles. "
            "Its Du test score is too high, and must not be reported."
        )
