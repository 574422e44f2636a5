"""The `train` command: prepare, cross-entropy, SCST, export, and the test."""

import functools
import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from qg_jax import auto
from qg_jax.data.capitals import learn_casing
from qg_jax.data.prepare import Corpus, find_sources, prepare_corpus, prepare_stores, source_digests
from qg_jax.data.settings import LexiconSettings
from qg_jax.data.store import release_pages
from qg_jax.errors import TrainingError
from qg_jax.keys import AUTO
from qg_jax.models.architecture import Architecture
from qg_jax.models.contextual.loading import load_network, own_lexicon
from qg_jax.runtime import assets, compiler, devices, hosts
from qg_jax.runtime.files import remove_leftovers
from qg_jax.runtime.provenance import weights_digest
from qg_jax.runtime.stopping import Stopper
from qg_jax.settings import Settings, differences, flatten, from_dict, to_dict
from qg_jax.stored import resume
from qg_jax.stored.model_folder import SavedModel, load_model, save_model
from qg_jax.stored.workdir import Workdir, scst_folder
from qg_jax.training import results, warm_start
from qg_jax.training.stage import Run, Stage
from qg_jax.training.step import TrainStep

log = logging.getLogger(__name__)


class _Start(NamedTuple):
    corpus: Corpus
    model: SavedModel  # Its parameters are those of init_from, or else none.
    origin: Path | None  # The model folder of init_from.
    inputs: dict[str, str]  # Fingerprints, by name.


def train(
    asked: Settings, path: Path, stop_after_minutes: float | None = None, profile: bool = False
) -> dict[str, Any]:
    """Runs or resumes the whole job, and returns its scores and the first test questions."""
    stopper, workdir = Stopper(stop_after_minutes), Workdir(path)
    hosts.require_same("config", flatten(asked))
    settings = from_dict(hosts.from_leader(lambda: to_dict(settings_in(workdir, asked))))
    start = hosts.leader_first(lambda: _prepare(settings, workdir))
    hosts.require_same("data", start.inputs)
    with ExitStack() as held:
        hosts.from_leader(held.enter_context, workdir.locked())
        held.enter_context(stopper.catching_signals())
        log.info("Workdir: %s", path)
        if hosts.from_leader(_begin, start, workdir):
            run = Run(settings, workdir, start.corpus, start.model.architecture, stopper, profile)
            with devices.explaining_memory(_memory_advice(run)):
                results.finish(run, _train_stages(run, start), start.model)
        return hosts.from_leader(results.summary, workdir, settings.protocol)


def settings_in(workdir: Workdir, asked: Settings) -> Settings:
    """Those by which a job in that workdir would run, with no `auto` left in them."""
    asked = warm_start.adopted(asked)
    warm_start.origin(asked, workdir.path)  # It may be this very workdir.
    settings = resume.resumed(asked, workdir)
    warn_of_kept(settings, asked)
    return auto.resolved(settings)


def warn_of_kept(settings: Settings, asked: Settings) -> None:
    for key, (kept, wanted) in differences(settings, asked).items():
        if wanted != AUTO:
            log.warning("Keeping %s=%s, which an earlier release began with", key, kept)


def _prepare(settings: Settings, workdir: Workdir) -> _Start:
    origin = warm_start.origin(settings, workdir.path)
    sources = find_sources(settings.data, needs_answer=settings.model.reads_answer)
    inputs, saved = source_digests(sources), load_model(origin) if origin else None
    inputs["parser"] = assets.pipeline_identity(settings.data.parser)
    if origin and saved:
        inputs[warm_start.input_name(origin)] = weights_digest(saved.params)
    if network := saved.architecture.network if saved else load_network(settings.model):
        inputs["pretrained network"] = network.digest
    if hosts.is_leader():
        resume.check_inputs(inputs, workdir)  # Before the long work.

    if own := own_lexicon(settings.model, network):
        corpus = Corpus(prepare_stores(settings.data, sources), *own)
    else:  # A saved model has its own lexicon.
        lexicon = LexiconSettings() if saved else settings.model.lexicon
        corpus = prepare_corpus(settings.data, sources, lexicon)
    corpus, params = warm_start.extended(saved, corpus) if saved else (corpus, {})
    inputs["vocabulary"] = assets.fingerprint(corpus.vocabulary.identity)
    inputs["vectors"] = weights_digest(corpus.vectors._asdict())

    width = corpus.vectors.table.shape[1]
    architecture = Architecture(settings.model, corpus.vocabulary, width, settings.dtype, network)
    casing = learn_casing(corpus.stores["train"]) | ((saved and saved.casing) or {})
    model = SavedModel(settings, architecture, params, corpus.vectors, casing)
    return _Start(corpus, model, origin, inputs)


def _begin(start: _Start, workdir: Workdir) -> bool:
    """Takes the workdir over, unless there is nothing left to do in it."""
    settings = start.model.settings
    resume.resumed(settings, workdir)  # Another job may have come and gone while this one prepared.
    resume.check_inputs(start.inputs, workdir)
    if damage := results.damage(workdir):
        log.warning("%s. The results must be made again from the checkpoints.", damage)
    elif resume.is_reported(settings, start.inputs, workdir):
        log.info("This run is finished already")
        return False
    resume.require_checkpoints(workdir)
    resume.begin(settings, start.inputs, workdir)
    remove_leftovers(workdir.path)
    save_model(workdir.frozen, start.model._replace(params={}))
    return True


def _train_stages(run: Run, start: _Start) -> list[Stage]:
    compiler.set_up()
    settings, architecture = run.settings, run.architecture
    size = sum(shape.size for shape in architecture.param_shapes.values())
    log.info("%s trainable parameters, in %s on %s", f"{size:,}", settings.dtype, devices.summary())
    most = settings.data.max_question_words
    if cut := int((run.batcher.question_lengths > most).sum()):
        log.warning("Training questions cut after data.max_question_words (%d): %d", most, cut)

    names = ["xent", "scst"] if settings.scst.max_steps else ["xent"]
    stages = [Stage(run, TrainStep(x, settings, architecture, run.corpus.vectors)) for x in names]
    xent = stages[0]
    xent.open("xent", lambda: start.model.params or architecture.initial_params(settings.seed))
    if start.origin and not xent.progress.step:
        results.score_start(run, start.origin)
    _complete(run, xent, later=stages[1:])
    for scst in stages[1:]:
        scst.open(scst_folder(xent.progress.best_step), xent.best_params)
        _complete(run, scst, later=[])
    return stages


def _complete(run: Run, stage: Stage, later: list[Stage]) -> None:
    """Trains a stage to its end. A host with cores to spare compiles the `later` ones meanwhile."""
    if stage.finished:
        return
    if step := stage.progress.step:
        log.info("Resuming %s from step %d", stage.name, step)
        hosts.from_leader(run.workdir.note_resume, stage.name, step)
    stage.compile()
    release_pages(run.corpus.vectors.table)
    tasks = [task for other in later if compiler.spare_threads() for task in other.compilations()]
    if tasks:
        log.info("Compiling %d shapes of the next stage meanwhile", len(tasks))
    with compiler.meanwhile([functools.partial(_abort_if_too_large, run, x) for x in tasks]):
        stage.train()


def _abort_if_too_large(run: Run, compilation: Callable[[], None]) -> None:
    try:
        with devices.explaining_memory(_memory_advice(run)):
            compilation()
    except TrainingError as error:
        run.stopper.abort(f"The next stage would not fit, so this one has been saved. {error}")


def _memory_advice(run: Run) -> str:
    return (
        f"Give the command again with --config.accumulation_steps="
        f"{2 * run.settings.accumulation_steps} and --workdir={run.workdir.path}. The run then "
        "goes on from its last checkpoint, and takes the same batches in smaller parts."
    )
