"""One stage of training: steps, dev evaluations, the plateau rule and checkpoints."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from qg_jax.data.batching import Batcher
from qg_jax.data.buckets import Bucket, Shape
from qg_jax.data.order import TrainingOrder
from qg_jax.data.prefetch import prefetched
from qg_jax.errors import Stopped, TrainingError, UserError
from qg_jax.interfaces import Batch
from qg_jax.jobs.displays import Curves, Profile, StepBar
from qg_jax.jobs.evaluate import predict, score_predictions
from qg_jax.jobs.prepare import Corpus
from qg_jax.jobs.provenance import weights_digest
from qg_jax.models.build import Architecture, Weights
from qg_jax.objectives.likelihood import forcing_rate
from qg_jax.runtime import devices, hosts
from qg_jax.runtime.checkpoints import Checkpoints, Progress
from qg_jax.runtime.steps import Controls, Decoder, Learner, Part
from qg_jax.runtime.stopping import Stopper
from qg_jax.runtime.workdir import Workdir
from qg_jax.settings import STAGES, Settings, StageSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """What the stages share."""

    settings: Settings
    workdir: Workdir
    corpus: Corpus
    architecture: Architecture
    frozen: Weights  # On the devices.
    batcher: Batcher
    dev: Batcher
    greedy: Decoder
    stopper: Stopper
    profile: bool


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


class _Input(NamedTuple):
    bucket: Bucket
    parts: list[Part]


class _Running(NamedTuple):
    """A step that the devices have been given."""

    controls: Controls
    examples: int
    metrics: dict[str, Any]
    compiled: bool


class Stage:
    def __init__(self, run: Run, name: str, folder: str, start: Callable[[], Weights]) -> None:
        """Starts from the parameters that `start` gives, unless `folder` holds a checkpoint."""
        self.name, self._run, self._folder = name, run, folder
        settings = run.settings
        self._own: StageSettings = getattr(settings, name)
        seed = [settings.seed, STAGES.index(name)]
        self._buckets = run.batcher.buckets(settings.buckets_of(name), settings.rows_per_batch)
        self._order = TrainingOrder(self._buckets, settings.rows_per_batch, seed)
        self._round = self._own.eval_every or self._order.steps_per_epoch
        self._learner = Learner(name, settings, run.architecture, run.corpus.vectors)
        self._checkpoints = Checkpoints(run.workdir.checkpoints / folder)
        self._state = self._learner.fresh_state(run.architecture.blank_params())
        self.progress = Progress(**hosts.from_leader(self._restore))
        if not self.progress.step:
            self._state = self._learner.fresh_state(start())
        self._state = devices.from_leader(self._state)
        self.final_digest = ""
        self._compiled: set[Shape] = set()
        self._running: deque[_Running] = deque()
        self._saved_step, self._saved_at = self.progress.step, time.monotonic()
        self._counted_to = time.perf_counter()

    @property
    def finished(self) -> bool:
        at_limit = self.progress.evaluated_step >= self._own.max_steps
        return at_limit or self.progress.stale >= self._own.stop_after

    def retire(self) -> None:
        """Lets go of the arrays, which take gigabytes with BERT. Only `best_params` still works."""
        self.final_digest = weights_digest(jax.device_get(self._state.params))
        self._state = jax.tree.map(lambda x: np.broadcast_to(0, x.shape), self._state)

    def best_params(self) -> Weights:
        params = self._run.architecture.blank_params()
        hosts.from_leader(
            lambda: params.update(
                self._checkpoints.load(self.progress.best_step, self._state)[0].params
            )
        )
        return devices.from_leader(params)

    def train(self) -> None:
        """Trains to the stage's end, or saves and raises Stopped."""
        progress = self.progress
        self._state = devices.replicate(self._state)
        events = self._run.workdir.path / "tensorboard" / self._folder
        with (
            closing(Curves(events, self.name, progress.step + 1)) as curves,
            closing(Profile(events, self._run.profile)) as profile,
        ):
            while not self.finished:
                end = (progress.evaluated_step // self._round + 1) * self._round
                try:
                    self._take_steps(min(end, self._own.max_steps), curves, profile)
                    self._evaluate(curves)
                except Stopped:
                    hosts.from_leader(self._save_new_steps)
                    raise
                hosts.from_leader(self._save)
        jax.clear_caches()  # This stage's compiled steps would hold their memory to the end.
        log.info(
            "%s ended at step %d. Best dev BLEU-4: %.2f, at step %d",
            *(self.name, progress.step, progress.best_bleu4, progress.best_step),
        )

    def _restore(self) -> dict[str, Any]:
        if (latest := max(self._checkpoints.steps(), default=0)) > self._own.max_steps:
            raise UserError(
                f"{self._run.workdir.path} is at step {latest} of {self.name}, past {self.name}."
                f"max_steps ({self._own.max_steps}). Raise the limit, or give another --workdir."
            )
        found = self._checkpoints.latest(self._state)
        self._state, progress = found or (self._state, Progress(self._own.learning_rate))
        return asdict(progress)

    def _take_steps(self, end: int, curves: Curves, profile: Profile) -> None:
        progress, steps = self.progress, range(self.progress.step, end)
        start = (end - 1) // self._round * self._round
        self._counted_to = time.perf_counter()
        with (
            closing(StepBar(self.name, start, progress.step, end)) as bar,
            closing(prefetched(self._input, steps)) as inputs,
        ):

            def settle(keep: int = 0) -> None:
                while len(self._running) > keep:
                    self._count(self._running.popleft(), curves, bar)

            for step in steps:
                try:
                    self._run.stopper.raise_if_requested()
                except Stopped:
                    settle()
                    raise
                if self._is_save_due():
                    settle()
                    self._save_new_steps()
                is_warm = len(self._compiled) == len(self._buckets)
                profile.before_step(is_warm, end - step, settle)
                self._start(step, inputs)
                settle(keep=1)  # The host reads a step's results while the devices take the next.
            settle()
            profile.close()

    def _input(self, step: int) -> _Input:
        bucket = self._order[step]
        places = self._learner.places(bucket.shape.source)
        return _Input(bucket, self._learner.feed(self._run.batcher.batch(bucket, places)))

    def _start(self, step: int, inputs: Iterator[_Input]) -> None:
        progress, asked = self.progress, time.perf_counter()
        (shape, rows), parts = next(inputs)
        progress.input_wait_seconds += time.perf_counter() - asked
        if is_new := shape not in self._compiled:
            jax.block_until_ready(self._state)  # So that the step before is not timed as compiling.
        began = time.perf_counter()
        forcing = forcing_rate(self._run.settings.xent, step % self._order.steps_per_epoch)
        controls = Controls(step, progress.learning_rate * self._own.warmth(step), forcing)
        self._state, metrics = self._learner(self._state, self._run.frozen, parts, controls)
        if is_new:
            self._compiled.add(shape)
            progress.compile_seconds += time.perf_counter() - began
        self._running.append(_Running(controls, len(rows), metrics, is_new))
        self._run.stopper.note_progress()

    def _count(self, done: _Running, curves: Curves, bar: StepBar) -> None:
        progress, metrics = self.progress, self._checked(done.metrics)
        seconds = time.perf_counter() - self._counted_to
        self._counted_to += seconds
        progress.step += 1
        progress.examples += done.examples
        progress.seconds += seconds
        metrics |= {"learning_rate": done.controls.learning_rate, "forcing": done.controls.forcing}
        is_typical = not any(step.compiled for step in (done, *self._running))
        if is_typical:
            metrics["examples_per_s"] = done.examples / seconds
        curves.scalars(progress.step, metrics)
        bar.advance(metrics["loss"], done.examples, seconds, is_typical)

    def _checked(self, pending: dict[str, Any]) -> dict[str, float]:
        metrics = {name: float(value) for name, value in jax.device_get(pending).items()}
        for name in ("loss", "gradient_norm", "weight_norm"):
            if not math.isfinite(metrics[name]):
                kept = self._checkpoints.folder / str(self._saved_step)
                raise TrainingError(
                    f"The {name.replace('_', ' ')} is not finite ({metrics[name]}) at step "
                    f"{self.progress.step + 1} of {self.name}, so training has stopped. "
                    + (f"The last good checkpoint is {kept}. " if self._saved_step else "")
                    + f"Try a new run with a lower {self.name}.learning_rate."
                )
        return metrics

    def _evaluate(self, curves: Curves) -> None:
        run, progress = self._run, self.progress

        def decode(batch: Batch, most: int | None) -> Any:
            run.stopper.raise_if_requested()
            if self._is_save_due():
                self._save_new_steps()
            return run.greedy(self._state.params, run.frozen, batch, run.greedy.limits(batch, most))

        size = run.settings.rows_per_search
        predictions = predict(decode, run.dev, size, "Greedy search on dev")
        scores = score_predictions(predictions)[run.settings.protocol]
        bleu4 = scores["bleu4"]
        run.stopper.note_progress()
        curves.evaluation(progress.step, scores, predictions)
        note_evaluation(progress, self._own, bleu4, due=progress.step % self._round == 0)
        rate = progress.learning_rate * self._own.warmth(progress.step - 1)
        log.info(
            "%s step %d: dev BLEU-4 %.2f (best %.2f), learning rate %g",
            *(self.name, progress.step, bleu4, progress.best_bleu4, rate),
        )

    def _is_save_due(self) -> bool:
        age = time.monotonic() - self._saved_at
        return hosts.is_leader() and age >= 60 * self._run.settings.checkpoint_minutes

    def _save_new_steps(self) -> None:
        if self.progress.step > self._saved_step:
            self._save()

    def _save(self) -> None:
        self._checkpoints.save(self._state, self.progress)
        self._saved_step, self._saved_at = self.progress.step, time.monotonic()
