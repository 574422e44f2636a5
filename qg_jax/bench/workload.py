"""The benchmark's workload: real steps on sampled training batches, with fixed lengths.

Untrained weights never end a question, so the lengths are imposed: see docs/bench.md.
"""

import dataclasses
import functools
import io
import itertools
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qg_jax import auto
from qg_jax.bench.flops import FlopCounter, needed_flops
from qg_jax.data.buckets import Bucket
from qg_jax.data.grouping import Group, Grouping, one_of_each_shape
from qg_jax.data.lexicon import choose_vocabulary
from qg_jax.data.order import TrainingOrder
from qg_jax.data.prepare import Corpus, find_sources, prepare_corpus, prepare_stores
from qg_jax.data.synthetic import synthetic_store
from qg_jax.data.vectors import WordVectors
from qg_jax.decoding.search import Hypotheses, Limits, limits_for
from qg_jax.evaluation.predict import decoding_buckets, search_size
from qg_jax.evaluation.predictor import Predictor
from qg_jax.interfaces import Batch
from qg_jax.models.architecture import Architecture
from qg_jax.models.contextual.loading import own_lexicon
from qg_jax.objectives.likelihood import forcing_rate
from qg_jax.objectives.settings import STAGES
from qg_jax.runtime import compiler, devices, tuning
from qg_jax.runtime.stopping import Stopper
from qg_jax.settings import Settings
from qg_jax.stored.checkpoints import Progress
from qg_jax.stored.workdir import Workdir
from qg_jax.text.vocab import PAD
from qg_jax.training.curves import Curves, read_curves
from qg_jax.training.feed import Schedule
from qg_jax.training.monitor import Monitor
from qg_jax.training.stage import Run, Stage
from qg_jax.training.step import TrainStep

KINDS = ("xent", "scst", "greedy", "beam")
DECODER_STEPS = {"greedy": 41, "beam": 12}
BATCHES = 8
_SYNTHETIC_EMBED = 300


class Timed(NamedTuple):
    seconds: float
    cpu_seconds: float  # Of all this process's threads.
    steps: list[np.ndarray]  # For each batch, each row's (steps, steps of all slots).
    results: np.ndarray  # Some of what was computed, to compare two runs by.


class Work(NamedTuple):
    """What some steps had to do."""

    examples: int
    decoder_steps: int  # Added over the examples.
    real_tokens: int
    padded_tokens: int
    flops: float


def load_corpus(settings: Settings, synthetic: bool) -> Corpus:
    own = own_lexicon(settings.model, None)
    if not synthetic:
        sources = find_sources(settings.data, needs_answer=settings.model.reads_answer)
        if own:
            return Corpus(prepare_stores(settings.data, sources), *own)
        return prepare_corpus(settings.data, sources, settings.model.lexicon)
    store = synthetic_store(settings.data, settings.seed)
    if own:
        return Corpus({"train": store}, *own)
    vocabulary = choose_vocabulary(store, settings.data.vocab_size, settings.model.lexicon)
    table = np.random.default_rng(0).standard_normal(
        (vocabulary.size, _SYNTHETIC_EMBED), np.float32
    )
    table *= 0.4
    return Corpus({"train": store}, vocabulary, WordVectors(table, np.ones(len(table), bool)))


def predictor_for(
    kind: str, settings: Settings, architecture: Architecture, options: devices.Options | None
) -> Predictor:
    words = max(settings.decode.max_words, DECODER_STEPS[kind] - 1)
    decode = dataclasses.replace(settings.decode, max_words=words)
    return Predictor(architecture, decode, decode.beam_size if kind == "beam" else 1, options)


class ImposedLengths(TrainStep):
    """Each rollout ends at its reference's length."""

    def limits(self, batch: Batch) -> Limits:
        ends = np.minimum((batch.target != PAD).sum(axis=1) - 1, self._settings.decode.max_words)
        return limits_for(batch, ends, ends)


class _Steady(Stage):
    """It stays at its full rate and in the middle of an epoch, and saves nothing."""

    def schedule(self, step: int) -> Schedule:
        forcing = forcing_rate(self._run.settings.xent, self._epoch // 2)
        return Schedule(step, self._settings.learning_rate, forcing)

    def _save_if_due(self, monitor: Monitor) -> None:
        pass


class Workload:
    """Built once, it runs any batches any number of times. They come in groups, one a dispatch."""

    def __init__(
        self,
        kind: str,
        settings: Settings,
        corpus: Corpus,
        batches: int | None = None,
        options: devices.Options | None = None,
        step_class: type[TrainStep] = ImposedLengths,
    ) -> None:
        """`batches` is how many dispatches to sample."""
        settings, forms = auto.resolved(settings), tuning.current()
        self._kind, self._settings = kind, settings
        table, store = corpus.vectors.table, corpus.stores["train"]
        self.size = settings.rows_per_batch if kind in STAGES else search_size(settings, len(store))
        architecture = Architecture(
            settings.model, corpus.vocabulary, table.shape[1], settings.dtype
        )
        params = architecture.initial_params(settings.seed)
        if kind == "beam":
            architecture, params = architecture.merged(), architecture.merged_params(params)
        self._architecture = architecture
        if kind in STAGES:
            self._folder = tempfile.TemporaryDirectory()
            run = Run(
                settings, Workdir(Path(self._folder.name)), corpus, architecture, Stopper(None)
            )
            self._train_step = step_class(kind, settings, architecture, corpus.vectors, options)
            self._stage, self._batcher = _Steady(run, self._train_step), run.batcher
            self._stage.open(kind, lambda: params)
            buckets = self._batcher.buckets(settings.buckets_of(kind), self.size)
            self._most_steps = self._train_step.most_steps
        else:
            self._predictor = predictor_for(kind, settings, architecture, options)
            self._params, self._frozen = devices.replicate((params, architecture.frozen(table)))
            self._batcher = architecture.batcher(store)
            buckets, self._most_steps = decoding_buckets(self._batcher, self.size), 1
        self._shapes = [bucket.shape for bucket in buckets]
        order = TrainingOrder(buckets, self.size, [settings.seed])
        self.grouping = Grouping(order.__getitem__, self._shapes, self._most_steps)
        # Evenly spaced through a shuffled epoch sorted by shape: random, yet true to the mix.
        epoch = sorted(self.grouping.groups(range(order.steps_per_epoch)), key=lambda g: g.shape)
        # Each bucket's one short batch is rare in an epoch, and would weigh too much in a sample.
        epoch = [g for g in epoch if all(len(b.rows) == self.size for b in g.buckets)] or epoch
        # Where shapes compile side by side, as many as take one round.
        count = batches or (forms.compiles_at_once if forms.compiles_at_once > 1 else BATCHES)
        self.sample = [epoch[(2 * i + 1) * len(epoch) // (2 * count)] for i in range(count)]

    def grouped(self, batches: Sequence[Bucket]) -> list[Group]:
        """Batches of the caller's choice, as training would dispatch them."""
        shapes = [*self._shapes, *(bucket.shape for bucket in batches)]
        grouping = Grouping(lambda step: batches[step % len(batches)], shapes, self._most_steps)
        return list(grouping.groups(range(len(batches))))

    def compilations(self, groups: Iterable[Group]) -> list[Callable[[], None]]:
        if self._kind in STAGES:
            return self._stage.compilations(groups)
        return [
            functools.partial(
                self._predictor.compile, self._params, self._frozen, self._batch(group)
            )
            for group in one_of_each_shape(groups)
        ]

    def compile(self, groups: Iterable[Group]) -> None:
        compiler.ahead(self.compilations(groups), self._kind)

    def run(self, groups: Iterable[Group]) -> Timed:
        """Assembles the batches and takes their steps, to the end of the last."""
        return self._train(groups) if self._kind in STAGES else self._search(groups)

    def account(self, groups: Sequence[Group], timed: Timed) -> Work:
        rows = np.concatenate([bucket.rows for group in groups for bucket in group.buckets])
        lengths, rooms = self._batcher.lengths[rows], self._batcher.rooms[rows]
        steps, scst = np.concatenate(timed.steps), self._settings.scst
        samples = scst.samples, scst.beam_samples
        forward = FlopCounter(self._architecture)
        flops = sum(
            needed_flops(self._kind, forward(source, answer, room, length // 2), tokens, *samples)
            for (source, answer, _), room, (length, tokens) in zip(
                lengths.tolist(), rooms.tolist(), steps.tolist(), strict=True
            )
        )
        padded = sum(sum(g.shape) * len(self._places(g)) * len(g.steps) for g in groups)
        return Work(len(lengths), int(steps[:, 0].sum()), int(lengths.sum()), padded, flops)

    def close(self) -> None:
        if self._kind in STAGES:
            self._train_step.close()
            self._folder.cleanup()

    def _train(self, groups: Iterable[Group]) -> Timed:
        """Through training's own loop, with its curves, its bar and its check for a stop."""
        groups, again = itertools.tee(groups)
        with tempfile.TemporaryDirectory() as folder:
            workdir = Workdir(Path(folder))
            curves = Curves(workdir, "bench", "bench", 1)
            with closing(Monitor(Progress(0), curves, self._stage.schedule)) as monitor:
                monitor.begin_round(self._kind, range(0), io.StringIO())
                stop = _stopwatch()
                self._stage.take(groups, monitor)
                times = stop()
            found = read_curves(workdir, "bench")
        results = [list(found[name].values()) for name in ("nll", "gradient_norm")]
        rows = (bucket.rows for group in again for bucket in group.buckets)
        steps = [self._batcher.lengths[batch][:, [2, 2]] for batch in rows]
        return Timed(*times, steps, np.array(results))

    def _search(self, groups: Iterable[Group]) -> Timed:
        """As evaluation does it: each result is read once the next search is under way."""
        words, stop = DECODER_STEPS[self._kind] - 1, _stopwatch()
        steps, results = [], []

        def start(group: Group) -> tuple[Hypotheses, int]:
            batch = self._batch(group)
            arguments = self._params, self._frozen, batch, limits_for(batch, words, words)
            return devices.start_beside(self._predictor, *arguments), len(group.buckets[0].rows)

        started: Iterable[Any] = itertools.chain(map(start, groups), [None])
        for (found, rows), _ in itertools.pairwise(started):
            steps.append(np.stack([found.steps, found.active_steps], axis=1)[:rows])
            results.append(np.asarray(found.log_prob)[:rows, 0])
        return Timed(*stop(), steps, np.concatenate(results)[None])

    def _batch(self, group: Group) -> Batch:
        return self._batcher.batches(group.buckets, group.shape, self._places(group))

    def _places(self, group: Group) -> range:
        if self._kind in STAGES:
            return self._train_step.places(group.shape.source)
        return devices.own_places(self.size)


def _stopwatch() -> Callable[[], tuple[float, float]]:
    wall, cpu = time.perf_counter(), time.process_time()
    return lambda: (time.perf_counter() - wall, time.process_time() - cpu)
