"""Beam search on examples as they come, so that the host can parse the next ones meanwhile."""

import dataclasses
import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from qg_jax.data.batching import Batcher
from qg_jax.data.buckets import Bucket, Shape
from qg_jax.data.store import Store
from qg_jax.decoding.search import Hypotheses
from qg_jax.evaluation.predictor import Predictor
from qg_jax.kernels.sizes import Sizes, search_sizes
from qg_jax.runtime import compiler, devices
from qg_jax.runtime.journal import Journal
from qg_jax.stored.model_folder import SavedModel
from qg_jax.text.example import Example
from qg_jax.text.vocab import PAD

_FEW_EXAMPLES = 4  # So few are searched one by one, which is quickest and compiles least.
_BATCHES_AHEAD = 2
_USUAL = Sizes()


class Task(NamedTuple):
    place: int  # The caller's number for it.
    example: Example
    width: int


class Beam(NamedTuple):
    words: list[str]
    likelihood: float  # Its tokens' mean log-probability.
    text: str | None = None  # From a model that writes capitals and spaces itself.


class Searcher:
    def __init__(self, model: SavedModel) -> None:
        compiler.set_up()
        self._architecture = model.architecture.merged()
        params = model.architecture.merged_params(model.params)
        self._settings = dataclasses.replace(model.settings.decode, avoid_loops=True)
        self._params, self._frozen = devices.replicate(
            (params, self._architecture.frozen(model.vectors.table))
        )
        self._predictors: dict[int, Predictor] = {}
        self._sizes = search_sizes(is_large=model.settings.model.lexicon.is_pretrained)

    def search(
        self, groups: Iterable[Sequence[Task]], journal: Journal | None = None
    ) -> Iterator[tuple[int, list[Beam]]]:
        """Each task's place and beams. The devices work while the next group is made."""

        def begun(tasks: Sequence[Task], size: int) -> Callable[[], list[tuple[int, list[Beam]]]]:
            work = repr((tasks, size)) if journal else None
            if journal and (kept := journal.get(work)):
                return lambda: [(place, [Beam(*x) for x in beams]) for place, beams in kept]
            return functools.partial(finished, work, tasks, *self._start(tasks, size))

        def finished(work: str | None, *started: Any) -> list[tuple[int, list[Beam]]]:
            found = list(self._read(*started))
            if journal:
                journal.put(work, found)
            return found

        running: deque[Callable[[], list[tuple[int, list[Beam]]]]] = deque()
        for tasks, size in batches(groups, self._sizes):
            running.append(begun(tasks, size))
            if len(running) > _BATCHES_AHEAD:
                yield from running.popleft()()
        for finish in running:
            yield from finish()

    def _start(self, tasks: Sequence[Task], size: int) -> tuple[Batcher, Hypotheses]:
        width = tasks[0].width
        if width not in self._predictors:
            self._predictors[width] = Predictor(self._architecture, self._settings, width)
        store = Store.build([task.example for task in tasks], {})
        batcher = self._architecture.batcher(store, may_cache=False)
        bucket = Bucket(_shape(batcher.extents, self._sizes.padded), np.arange(len(tasks)))
        batch = batcher.batch(bucket, devices.own_places(size))
        predictor = self._predictors[width]
        return batcher, devices.start_beside(predictor, self._params, self._frozen, batch)

    def _read(
        self, tasks: Sequence[Task], batcher: Batcher, found: Hypotheses
    ) -> Iterator[tuple[int, list[Beam]]]:
        tokens, totals = np.asarray(found.tokens), np.asarray(found.log_prob)
        for row, task in enumerate(tasks):
            beams = []
            for ids, total in zip(tokens[row], totals[row], strict=True):
                if np.isfinite(total):
                    mean = total / (ids != PAD).sum() ** self._settings.length_power
                    text = batcher.text(row, ids.tolist())
                    words = batcher.spell(row, ids.tolist()) if text is None else []
                    beams.append(Beam(words, float(mean), text))
            yield task.place, beams


def batches(
    groups: Iterable[Sequence[Task]], sizes: Sizes = _USUAL
) -> Iterator[tuple[Sequence[Task], int]]:
    """Tasks of one width and of like length, as soon as they fill a batch; and its size."""
    waiting: dict[tuple[int, int], list[Task]] = defaultdict(list)
    counts: Counter[int] = Counter()
    for group in groups:
        for task in sorted(group, key=_length):
            kind = task.width, sizes.padded(_length(task))
            waiting[kind].append(task)
            counts[task.width] += 1
            if len(waiting[kind]) == sizes.rows(task.width):
                yield waiting.pop(kind), sizes.rows(task.width)
    for width, count in counts.items():
        rest = sorted(
            (x for tasks in waiting.values() for x in tasks if x.width == width), key=_length
        )
        size = 1 if count <= _FEW_EXAMPLES else sizes.rows(width)
        for start in range(0, len(rest), size):
            yield rest[start : start + size], size


def _length(task: Task) -> int:
    return len(task.example.source)


def _shape(extents: np.ndarray, padded: Callable[[int], int]) -> Shape:
    """Few shapes, and the same for all texts, so that the compilation cache has them."""
    source, answer, _ = extents.max(axis=0).tolist()
    return Shape(padded(source), answer and (8 if answer <= 8 else padded(source)), 0)
