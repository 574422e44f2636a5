"""A job's results: it chooses between the stages, exports that model, and reports its scores."""

import dataclasses
import itertools
import json
import logging
import shutil
from pathlib import Path
from typing import Any

from qg_jax.data.copying import count_copies
from qg_jax.data.prepare import describe
from qg_jax.data.sources import caveats
from qg_jax.errors import UserError
from qg_jax.evaluation import length
from qg_jax.evaluation.predict import BeamSearch, beam_predictions
from qg_jax.evaluation.predictions import (
    Prediction,
    read_predictions,
    score_predictions,
    scored,
    write_predictions,
)
from qg_jax.evaluation.score import final_scores
from qg_jax.runtime import devices, hosts
from qg_jax.runtime.files import write_json
from qg_jax.runtime.provenance import versions
from qg_jax.settings import with_values
from qg_jax.stored.checksums import checksums, mismatch
from qg_jax.stored.model_folder import SavedModel, load_model, save_model
from qg_jax.stored.workdir import Workdir
from qg_jax.training.stage import Run, Stage

log = logging.getLogger(__name__)

_QUESTIONS_SHOWN = 5


def score_start(run: Run, origin: Path) -> None:
    """On dev, the model of init_from as it is, before it gains the new words."""
    saved, dev = load_model(origin), {"dev": run.corpus.stores["dev"]}
    found = beam_predictions(saved, run.settings, dev, run.stopper.raise_if_requested)
    scores = score_predictions(found["dev"])
    hosts.from_leader(lambda: run.workdir.note(dev_before=scores))
    log.info("Dev BLEU-4 before training: %.2f", scores[run.settings.protocol]["bleu4"])


def finish(run: Run, stages: list[Stage], model: SavedModel) -> None:
    """Exports `model` with the best parameters of the stages, and tests it."""
    workdir, stores, settings = run.workdir, run.corpus.stores, run.settings
    search = BeamSearch(model, settings, run.stopper.raise_if_requested)

    def on_dev(stage: Stage) -> length.Trial:
        params, find = stage.best_params(), length.fitted if fits else length.tried
        return find(
            lambda x: search(params, stores["dev"], "dev", power=x), power, settings.protocol
        )

    fits, power = settings.decode.fit_length, settings.decode.length_power
    # By the search that is reported, since SCST can help greedy search and yet hurt the beam.
    trials = {stage.name: on_dev(stage) for stage in stages}
    bleu4 = {name: trial.bleu4 for name, trial in trials.items()}
    best = max(reversed(stages), key=lambda stage: bleu4[stage.name])  # A tie goes to the later.
    log.info(
        "Dev BLEU-4 by beam search: %s. The best model is step %d of %s",
        ", ".join(f"{value:.2f} after {name}" for name, value in bleu4.items()),
        *(best.progress.best_step, best.name),
    )
    chosen = trials[best.name]
    fitted = with_values(settings, {"decode.length_power": float(chosen.power)})
    model = model._replace(params=best.best_params(), settings=fitted)
    hosts.from_leader(_export, workdir, model)
    on_test = search(model.params, stores["test"], "test", power=chosen.power)
    predictions = {"dev": chosen.predictions, "test": on_test}
    record = {
        "versions": versions(),
        **devices.describe(),
        "dtype": settings.dtype,
        "reward": settings.scst.reward,
        "final_weights_sha256": stages[-1].final_digest,
        "best": {"stage": best.name, "step": best.progress.best_step},
        "dev_bleu4_by_stage": bleu4,
        "dev_length_ratio_by_stage": {name: x.length_ratio for name, x in trials.items()},
        "length_power_by_stage": {name: x.power for name, x in trials.items()},
        "stages": {stage.name: dataclasses.asdict(stage.progress) for stage in stages},
        "data": {part: describe(store) for part, store in stores.items()},
        "data_caveats": caveats(settings.data),
        "copied_unknown_words": {
            part: count_copies(stores[part], run.corpus.vocabulary, [p.question for p in rows])
            for part, rows in predictions.items()
        },
    }
    hosts.from_leader(_report, workdir, predictions, record)


def summary(workdir: Workdir, protocol: str) -> dict[str, Any]:
    """What `train` prints: the scores, and the first test questions."""
    metrics = workdir.read_metrics()
    with workdir.predictions.open(encoding="utf-8") as lines:
        questions = [json.loads(line) for line in itertools.islice(lines, _QUESTIONS_SHOWN)]
    if "dev_before" in metrics:
        before, after = (metrics[name][protocol]["bleu4"] for name in ("dev_before", "dev"))
        log.info("Dev BLEU-4 was %.2f before this training, and is %.2f after it", before, after)
        if after <= before:
            log.warning(
                "Training did not help: on dev, the model of init_from is at least as good. "
                "Keep using that one, or try more data or a lower xent.learning_rate."
            )
    scores = {name: metrics[name] for name in ("dev_before", "dev", "test") if name in metrics}
    return scores | {"questions": questions}


def damage(workdir: Workdir) -> str | None:
    """What is wrong with a workdir's results, if it has any and they are not as it wrote them."""
    if not workdir.metrics.exists():
        return None
    try:
        if recorded := workdir.read_metrics()["run"]["files_sha256"]:
            return mismatch(workdir.path, recorded)
        load_model(workdir.model)  # Without checksums, they can only be tried.
        read_predictions(workdir.predictions)
    except UserError as error:
        return str(error).partition("\n")[0].removesuffix(".")
    return None


def _export(workdir: Workdir, model: SavedModel) -> None:
    if shelf := workdir.shelve():
        log.info("The earlier results are kept in %s", shelf)
    save_model(workdir.model, model)


def _report(
    workdir: Workdir, predictions: dict[str, list[Prediction]], record: dict[str, Any]
) -> None:
    write_predictions(workdir.dev_predictions, predictions["dev"])
    write_predictions(workdir.predictions, predictions["test"])
    scores = dict(zip(predictions, final_scores([*map(scored, predictions.values())]), strict=True))
    noted, files = workdir.record(), (workdir.dev_predictions, workdir.predictions)
    before = {"dev_before": noted["dev_before"]} if "dev_before" in noted else {}
    record = record | {
        "resumed_from": noted["resumed_from"],
        "files_sha256": checksums(workdir.path, [*workdir.model.iterdir(), *files]),
    }
    shutil.rmtree(workdir.frozen)
    write_json(workdir.metrics, before | scores | {"run": record})
