"""The `train` command: prepare, cross-entropy, SCST, export, and the test."""

import functools
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from qg_jax.data.prepare import Corpus, find_sources, prepare_corpus, prepare_stores, source_digests
from qg_jax.data.settings import LexiconSettings
from qg_jax.data.store import release_pages
from qg_jax.evaluation.predict import beam_predictions
from qg_jax.evaluation.predictions import score_predictions
from qg_jax.evaluation.predictor import Predictor
from qg_jax.export.folder import load_model
from qg_jax.interfaces import Weights
from qg_jax.models.architecture import Architecture
from qg_jax.models.contextual.loading import load_network, own_lexicon
from qg_jax.models.contextual.network import Network
from qg_jax.runtime import assets, compiler, devices, hosts
from qg_jax.runtime.provenance import weights_digest
from qg_jax.runtime.stopping import Stopper
from qg_jax.settings import Settings, flatten
from qg_jax.training import warm_start
from qg_jax.training.finish import finish, summary
from qg_jax.training.stage import Run, Stage
from qg_jax.training.workdir import Workdir, as_begun

log = logging.getLogger(__name__)


class _Start(NamedTuple):
    corpus: Corpus
    network: Network | None
    origin: Path | None  # The model folder of init_from, from which the next two come.
    params: Weights | None
    casing: dict[str, str]


def train(
    settings: Settings, path: Path, stop_after_minutes: float | None = None, profile: bool = False
) -> dict[str, Any]:
    """Runs or resumes the whole job, and returns its scores and the first test questions."""
    stopper, workdir = Stopper(stop_after_minutes), Workdir(path)
    settings = as_begun(warm_start.adopted(settings), hosts.from_leader(workdir.later_keys))
    hosts.require_same("config", flatten(settings))
    began_from = hosts.from_leader(workdir.starting_model)
    start, inputs = hosts.leader_first(lambda: _prepare(settings, workdir, began_from))
    hosts.require_same("data", inputs)
    with ExitStack() as held:
        hosts.from_leader(held.enter_context, workdir.locked())
        held.enter_context(stopper.catching_signals())
        hosts.from_leader(workdir.check, settings, inputs)
        log.info("Workdir: %s", path)
        run = _set_up(settings, workdir, start, stopper, profile)
        finish(run, _train_stages(run, inputs, start), start.casing)
        return hosts.from_leader(summary, workdir, settings.protocol)


def _prepare(
    settings: Settings, workdir: Workdir, began_from: str | None
) -> tuple[_Start, dict[str, str]]:
    """Also the inputs' fingerprints. A wrong workdir is refused before the long work."""
    origin = warm_start.origin(settings, workdir.path)
    if hosts.is_leader():
        workdir.check(settings)
    sources = find_sources(settings.data, needs_answer=settings.model.reads_answer)
    inputs, saved = source_digests(sources), load_model(origin) if origin else None
    if began_from and warm_start.was_replaced(origin, began_from):
        inputs["starting model"], origin = began_from, None  # Today's must not be scored for it.
    elif saved:
        inputs["starting model"] = weights_digest(saved.params)
    if network := saved.architecture.network if saved else load_network(settings.model):
        inputs["pretrained network"] = network.digest
    if hosts.is_leader():
        workdir.check(settings, inputs)
    lexicon = LexiconSettings() if saved else settings.model.lexicon  # A saved model has its own.
    if own := own_lexicon(settings.model, network):
        corpus, params = Corpus(prepare_stores(settings.data, sources), *own), None
    else:
        corpus, params = prepare_corpus(settings.data, sources, lexicon), None
    if saved:
        corpus, params = warm_start.extended(saved, corpus)
    inputs["vocabulary"] = assets.fingerprint(corpus.vocabulary.identity)
    inputs["vectors"] = weights_digest(corpus.vectors._asdict())
    return _Start(corpus, network, origin, params, (saved and saved.casing) or {}), inputs


def _set_up(
    settings: Settings,
    workdir: Workdir,
    start: _Start,
    stopper: Stopper,
    profile: bool,
) -> Run:
    compiler.set_up()
    corpus, network = start.corpus, start.network
    table, most = corpus.vectors.table, settings.data.max_question_words
    architecture = Architecture(
        settings.model, corpus.vocabulary, table.shape[1], settings.dtype, network
    )
    size = sum(shape.size for shape in architecture.param_shapes.values())
    log.info("%s trainable parameters, on %s", f"{size:,}", devices.summary())
    batcher = architecture.batcher(corpus.stores["train"], max_target=most + 1)
    if cut := int((batcher.question_lengths > most).sum()):
        log.warning("Training questions cut after data.max_question_words (%d): %d", most, cut)
    frozen = devices.replicate(architecture.frozen(table))
    release_pages(table)
    return Run(
        settings=settings,
        workdir=workdir,
        corpus=corpus,
        architecture=architecture,
        frozen=frozen,
        batcher=batcher,
        dev=architecture.batcher(corpus.stores["dev"]),
        greedy=Predictor(architecture, settings.decode, width=1),
        stopper=stopper,
        profile=profile,
    )


def _train_stages(run: Run, inputs: dict[str, str], start: _Start) -> list[Stage]:
    def begin() -> None:
        hosts.from_leader(run.workdir.begin, run.settings, inputs)

    def complete(stage: Stage) -> Stage:
        if not stage.finished:
            begin()
            hosts.from_leader(run.workdir.note_limit, stage.folder)
            if start.origin:
                _score_start(run, start.origin)
            if stage.progress.step:
                log.info("Resuming %s from step %d", stage.name, stage.progress.step)
                hosts.from_leader(run.workdir.note_resume, stage.name, stage.progress.step)
            stage.train()
        stage.retire()
        return stage

    # An existing config.json is rewritten only once each stage has accepted its step limit.
    if not hosts.from_leader(run.workdir.checkpoints.exists):
        begin()
    initial = functools.partial(run.architecture.initial_params, run.settings.seed)
    xent = complete(Stage(run, "xent", "xent", lambda: start.params or initial()))
    stages = [xent]
    if run.settings.scst.max_steps:
        # A raised limit can give stage one a new best model, which starts a new stage two.
        folder = f"scst-from-{xent.progress.best_step}"
        stages.append(complete(Stage(run, "scst", folder, xent.best_params)))
    begin()
    return stages


def _score_start(run: Run, origin: Path) -> None:
    """The model of init_from as it is, before it gains the new words."""
    if (scores := hosts.from_leader(lambda: run.workdir.dev_before)) is None:
        saved, dev = load_model(origin), {"dev": run.corpus.stores["dev"]}
        found = beam_predictions(saved, run.settings, dev, run.stopper.raise_if_requested)
        scores = score_predictions(found["dev"])
        hosts.from_leader(run.workdir.note_dev_before, scores)
    log.info("Dev BLEU-4 before training: %.2f", scores[run.settings.protocol]["bleu4"])
