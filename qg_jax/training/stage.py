"""One stage's loop: dispatch, evaluate and save, until the plateau rule or a limit ends it."""

import functools
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from qg_jax.data.batching import Batcher
from qg_jax.data.grouping import Group, Grouping, one_of_each_shape
from qg_jax.data.order import TrainingOrder
from qg_jax.data.prepare import Corpus
from qg_jax.errors import Stopped, TrainingError
from qg_jax.evaluation.predict import compilations, predict, search_size
from qg_jax.evaluation.predictions import score_predictions
from qg_jax.evaluation.predictor import Predictor
from qg_jax.interfaces import Batch, Weights
from qg_jax.models.architecture import Architecture
from qg_jax.objectives.likelihood import forcing_rate
from qg_jax.objectives.settings import STAGES, StageSettings
from qg_jax.runtime import compiler, devices, hosts
from qg_jax.runtime.provenance import weights_digest
from qg_jax.runtime.stopping import Stopper
from qg_jax.settings import Settings
from qg_jax.stored.checkpoints import Progress
from qg_jax.stored.workdir import Workdir
from qg_jax.training.curves import Curves
from qg_jax.training.feed import Fed, Schedule, dispatches
from qg_jax.training.monitor import Monitor, NotFinite
from qg_jax.training.optimizer import learning_rate_schedule
from qg_jax.training.step import TrainStep

log = logging.getLogger(__name__)

_FORESEEN_STEPS = 10_000  # A shape that first comes up later is compiled then.


@dataclass(frozen=True)
class Run:
    """What the stages share."""

    settings: Settings
    workdir: Workdir
    corpus: Corpus
    architecture: Architecture
    stopper: Stopper
    profile: bool = False

    @functools.cached_property
    def frozen(self) -> Weights:
        """On the devices."""
        return devices.replicate(self.architecture.frozen(self.corpus.vectors.table))

    @functools.cached_property
    def batcher(self) -> Batcher:
        most = self.settings.data.max_question_words
        return self.architecture.batcher(self.corpus.stores["train"], max_target=most + 1)

    @functools.cached_property
    def dev(self) -> Batcher:
        return self.architecture.batcher(self.corpus.stores["dev"])

    @functools.cached_property
    def greedy(self) -> Predictor:
        return Predictor(self.architecture, self.settings.decode, width=1)


class Stage:
    """It can compile at once. It trains once `open` has given it a state."""

    def __init__(self, run: Run, step: TrainStep) -> None:
        self.name, self._run, self._step = step.stage, run, step
        self._settings: StageSettings = getattr(run.settings, self.name)
        size = run.settings.rows_per_batch
        buckets = run.batcher.buckets(run.settings.buckets_of(self.name), size)
        order = TrainingOrder(buckets, size, [run.settings.seed, STAGES.index(self.name)])
        self._grouping = Grouping(order.__getitem__, [x.shape for x in buckets], step.most_steps)
        self._epoch, self._rate_share = (
            order.steps_per_epoch,
            learning_rate_schedule(self._settings),
        )
        self._round = self._settings.eval_every or self._epoch
        self.progress, self.final_digest = Progress(self._settings.learning_rate), ""
        self._state: Any = None  # On the devices, while the stage has steps to take.

    def open(self, folder: str, start: Callable[[], Weights]) -> None:
        """Goes on from the checkpoints in that folder, or else starts from these parameters."""
        self._folder, self._checkpoints = folder, self._run.workdir.checkpoints(folder)
        state = devices.blank(self._step.state_shapes())

        def restore() -> dict[str, Any]:
            nonlocal state
            state, progress = self._checkpoints.latest(state) or (state, self.progress)
            return asdict(progress)

        self.progress = Progress(**hosts.from_leader(restore))
        state = devices.from_leader(
            state if self.progress.step else self._step.fresh_state(start())
        )
        self._saved_step, self._saved_at = self.progress.step, time.monotonic()
        if self.finished:
            self.final_digest = weights_digest(state.params)
        else:
            self._state = self._step.hold(state)

    @property
    def finished(self) -> bool:
        at_limit = self.progress.evaluated_step >= self._settings.max_steps
        return at_limit or self.progress.stale >= self._settings.stop_after

    def train(self) -> None:
        """Trains to the stage's end, or saves and raises Stopped."""
        workdir, progress = self._run.workdir, self.progress
        curves = Curves(workdir, self._folder, self.name, progress.step + 1)
        profile = workdir.tensorboard / self._folder if self._run.profile else None
        with (
            closing(self._step),
            closing(Monitor(progress, curves, self.schedule, profile)) as monitor,
        ):
            try:
                self._train(monitor)
            except NotFinite as error:
                hosts.from_leader(self._checkpoints.wait)
                raise self._diverged(error) from None
        self.final_digest, self._state = weights_digest(self._step.named(self._state.params)), None
        devices.forget_traces()
        log.info(
            "%s ended at step %d. Best dev BLEU-4: %.2f, at step %d",
            *(self.name, progress.step, progress.best_bleu4, progress.best_step),
        )

    def _train(self, monitor: Monitor) -> None:
        try:
            while not self.finished:
                start = self.progress.evaluated_step // self._round * self._round
                end = min(start + self._round, self._settings.max_steps)
                monitor.begin_round(self.name, range(start, end))
                self.take(self._grouping.groups(range(self.progress.step, end)), monitor)
                monitor.end_round()
                self._evaluate(monitor)
                hosts.from_leader(self._save, monitor)
        except Stopped:
            monitor.settle()
            hosts.from_leader(self._save_new_steps, monitor)
            hosts.from_leader(self._checkpoints.wait)
            raise
        hosts.from_leader(self._checkpoints.wait)

    def take(self, groups: Iterable[Group], monitor: Monitor) -> None:
        """Takes the groups' steps. The host feeds ahead of the devices, and reads behind them."""
        step, run = self._step, self._run
        with closing(dispatches(groups, step.most_steps, self._feed)) as coming:
            for dispatch in coming:
                monitor.before(dispatch)
                run.stopper.raise_if_requested()
                self._save_if_due(monitor)
                compiled = step.compile_seconds
                self._state, metrics = step(self._state, run.frozen, dispatch.fed, dispatch.span)
                run.stopper.note_progress()
                monitor.after(dispatch, metrics, step.compile_seconds - compiled)
        monitor.settle()

    def schedule(self, step: int) -> Schedule:
        """It is asked ahead, but never past an evaluation, which may halve the rate."""
        forcing = forcing_rate(self._run.settings.xent, step % self._epoch)
        return Schedule(step, self.progress.learning_rate * self._rate_share(step), forcing)

    def compilations(self, groups: Iterable[Group] | None = None) -> list[Callable[[], None]]:
        """One for each shape that the groups take, which by default are the stage's next."""
        if groups is None:
            end = min(self._settings.max_steps, self.progress.step + _FORESEEN_STEPS)
            groups = self._grouping.groups(range(self.progress.step, end))
        return [
            functools.partial(self._step.compile, self._run.frozen, self._feed([group]))
            for group in one_of_each_shape(groups)
        ]

    def compile(self) -> None:
        """Its steps and its evaluation."""
        run, began = self._run, time.perf_counter()
        params = devices.as_replicated(run.architecture.param_shapes)
        size = search_size(run.settings, len(run.dev.store))
        tasks = self.compilations() + compilations(run.greedy, params, run.frozen, run.dev, size)
        compiler.ahead(tasks, self.name, run.stopper.raise_if_requested)
        seconds = time.perf_counter() - began
        self.progress.compile_seconds += seconds
        self.progress.seconds += seconds

    def best_params(self) -> Weights:
        params, step = self._run.architecture.blank_params(), self.progress.best_step
        like = self._step.state_shapes()
        hosts.from_leader(lambda: params.update(self._checkpoints.load(step, like)[0].params))
        return devices.from_leader(params)

    def _feed(self, groups: Sequence[Group]) -> Fed:
        buckets, shape = [bucket for group in groups for bucket in group.buckets], groups[0].shape
        batches = self._run.batcher.batches(buckets, shape, self._step.places(shape.source))
        return self._step.feed(batches, [self.schedule(n) for group in groups for n in group.steps])

    def _evaluate(self, monitor: Monitor) -> None:
        run, progress = self._run, self.progress
        params = devices.replicate(self._step.named(self._state.params))

        def decode(batch: Batch, most: int | None) -> Any:
            run.stopper.raise_if_requested()
            self._save_if_due(monitor)
            return run.greedy(params, run.frozen, batch, run.greedy.limits(batch, most))

        size = search_size(run.settings, len(run.dev.store))
        predictions = predict(decode, run.dev, size, "Greedy search on dev")
        scores = score_predictions(predictions)[run.settings.protocol]
        run.stopper.note_progress()
        monitor.curves.evaluation(progress.step, scores, predictions)
        note_evaluation(progress, self._settings, scores["bleu4"], progress.step % self._round == 0)
        log.info(
            "%s step %d: dev BLEU-4 %.2f (best %.2f), learning rate %g",
            *(self.name, progress.step, scores["bleu4"], progress.best_bleu4),
            self.schedule(progress.step - 1).learning_rate,
        )

    def _save_if_due(self, monitor: Monitor) -> None:
        age = time.monotonic() - self._saved_at
        if hosts.is_leader() and age >= 60 * self._run.settings.checkpoint_minutes:
            monitor.settle()
            self._save_new_steps(monitor)

    def _save_new_steps(self, monitor: Monitor) -> None:
        if self.progress.step > self._saved_step:
            self._save(monitor)

    def _save(self, monitor: Monitor) -> None:
        monitor.curves.flush()  # A run that resumes from here must find all its steps in them.
        self._checkpoints.save(self._step.named(self._state), self.progress)
        self._saved_step, self._saved_at = self.progress.step, time.monotonic()

    def _diverged(self, error: NotFinite) -> TrainingError:
        kept = self._checkpoints.folder / str(self._saved_step)
        return TrainingError(
            f"{error} of {self.name}, so training has stopped. "
            + (f"The last good checkpoint is {kept}. " if self._saved_step else "")
            + f"Try a new run with a lower {self.name}.learning_rate."
        )


def note_evaluation(progress: Progress, settings: StageSettings, bleu4: float, due: bool) -> None:
    """The plateau rule. An evaluation that only a step limit brought about is never held against
    the model, so that raising the limit later does not change the learning rate.

    A decay's last step is its best: greedy BLEU swings with the questions' length by more than
    the late steps add."""
    progress.evaluated_step = progress.step
    ends_decay = settings.decay_share and progress.step == settings.max_steps
    if ends_decay or not progress.best_step or bleu4 > progress.best_bleu4:
        progress.best_step, progress.best_bleu4, progress.stale = progress.step, bleu4, 0
    elif due:
        progress.stale += 1
        if progress.stale % settings.halve_after == 0:
            progress.learning_rate /= 2
