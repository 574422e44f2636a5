"""The end of a job: it chooses between the stages, exports that model, and reports its scores."""

import dataclasses
import itertools
import json
import logging
from typing import Any

from qg_jax.data.capitals import learn_casing
from qg_jax.data.copying import count_copies
from qg_jax.data.prepare import describe
from qg_jax.evaluation import length
from qg_jax.evaluation.predict import BeamSearch
from qg_jax.evaluation.predictions import Prediction, scored, write_predictions
from qg_jax.evaluation.score import final_scores
from qg_jax.export.folder import SavedModel, save_model
from qg_jax.runtime import devices, hosts
from qg_jax.runtime.files import read_json, remove_leftovers, set_aside, write_json
from qg_jax.runtime.provenance import versions
from qg_jax.settings import Settings
from qg_jax.training.integrity import damage, is_chosen_by_beam, result_digests
from qg_jax.training.stage import Run, Stage
from qg_jax.training.workdir import Workdir

log = logging.getLogger(__name__)

_QUESTIONS_SHOWN = 5


def finish(run: Run, stages: list[Stage], casing: dict[str, str]) -> None:
    """`casing` is that of the starting model. Results that are there and whole are left alone."""
    workdir, stores, settings = run.workdir, run.corpus.stores, run.settings
    progress = {stage.name: dataclasses.asdict(stage.progress) for stage in stages}
    if hosts.from_leader(_is_reported, workdir, progress):
        log.info("This run is finished already")
        return

    casing = learn_casing(stores["train"]) | casing
    model = SavedModel(settings, run.architecture, {}, run.corpus.vectors, casing)
    search = BeamSearch(model, settings, run.stopper.raise_if_requested)

    def with_power(power: float) -> Settings:
        decode = dataclasses.replace(settings.decode, length_power=power)
        return dataclasses.replace(settings, decode=decode)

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
    model = model._replace(params=best.best_params(), settings=with_power(chosen.power))
    hosts.from_leader(_export, workdir, model)
    on_test = search(model.params, stores["test"], "test", power=chosen.power)
    predictions = {"dev": chosen.predictions, "test": on_test}
    record = {
        "versions": versions(),
        **devices.describe(),
        "resumed_from": workdir.resumed_from,
        "final_weights_sha256": stages[-1].final_digest,
        "best": {"stage": best.name, "step": best.progress.best_step},
        "dev_bleu4_by_stage": bleu4,
        "dev_length_ratio_by_stage": {name: x.length_ratio for name, x in trials.items()},
        "length_power_by_stage": {name: x.power for name, x in trials.items()},
        "stages": progress,
        "data": {part: describe(store) for part, store in stores.items()},
        "copied_unknown_words": {
            part: count_copies(stores[part], run.corpus.vocabulary, [p.question for p in rows])
            for part, rows in predictions.items()
        },
    }
    hosts.from_leader(_report, workdir, predictions, record)


def summary(workdir: Workdir, protocol: str) -> dict[str, Any]:
    """What `train` prints: the scores, and the first test questions."""
    metrics = read_json(workdir.metrics)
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


def _is_reported(workdir: Workdir, stages: dict[str, Any]) -> bool:
    if not workdir.metrics.exists():
        return False
    if found := damage(workdir):
        kept = f" It is kept as {set_aside(found.path)}." if found.path.exists() else ""
        log.warning("%s%s The results are made again from the checkpoints.", found.cause, kept)
        return False
    return read_json(workdir.metrics)["run"].get("stages") == stages and is_chosen_by_beam(workdir)


def _export(workdir: Workdir, model: SavedModel) -> None:
    workdir.metrics.unlink(missing_ok=True)  # It must never describe another model.
    remove_leftovers(workdir.path)
    save_model(workdir.model, model)


def _report(
    workdir: Workdir, predictions: dict[str, list[Prediction]], record: dict[str, Any]
) -> None:
    write_predictions(workdir.dev_predictions, predictions["dev"])
    write_predictions(workdir.predictions, predictions["test"])
    scores = dict(zip(predictions, final_scores([*map(scored, predictions.values())]), strict=True))
    before = {"dev_before": workdir.dev_before} if workdir.dev_before else {}
    record = record | {"files_sha256": result_digests(workdir)}
    write_json(workdir.metrics, before | scores | {"run": record})
