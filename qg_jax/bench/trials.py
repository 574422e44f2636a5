"""`bench --tune`: times one kind of step under each set of compiler options, and keeps the best."""

import functools
import math
import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import jax
import numpy as np

from qg_jax.bench.workload import Workload, load_corpus
from qg_jax.errors import TrainingError
from qg_jax.runtime import compiler, memory
from qg_jax.settings import Settings

DEFAULTS = "defaults"
_TURNS, _TURN_SECONDS = 5, 0.4
_LEAST_GAIN = 1.03  # Less may be noise.
_TOLERANCE = 0.02  # Two compilations may round differently, and so draw another sample.
_FAILURES = (jax.errors.JaxRuntimeError, TrainingError)


def try_options(kind: str, settings: Settings, synthetic: bool) -> dict[str, Any]:
    memory.reuse_freed()
    compiler.set_up()
    corpus, candidates = load_corpus(settings, synthetic), {DEFAULTS: {}, **compiler.candidates()}
    notes: dict[str, str] = {}

    def attempt(name: str, task: Callable[[], Any]) -> Any:
        try:
            return None if name in notes else task()
        except _FAILURES as error:
            if name == DEFAULTS:
                raise
            notes[name] = str(error).partition("\n")[0][:200]

    with ExitStack() as held:
        workloads = {
            name: held.enter_context(closing(Workload(kind, settings, corpus, 1, options)))
            for name, options in candidates.items()
        }
        sample = workloads[DEFAULTS].sample
        workloads[DEFAULTS].compile(sample)  # First, so that the others reuse its autotuning.
        tasks = [
            functools.partial(attempt, name, task)
            for name, workload in workloads.items()
            for task in workload.compilations(sample)
        ]
        compiler.ahead(tasks, kind)
        firsts = {n: attempt(n, functools.partial(w.run, sample)) for n, w in workloads.items()}
        for name, first in firsts.items():
            if first and not _agree(first.results, firsts[DEFAULTS].results):
                notes[name] = "Its results differ from those of the defaults."
        turn = math.ceil(_TURN_SECONDS / workloads[DEFAULTS].run(sample).seconds) * sample
        # In turns, so that a machine that slows down does so for all.
        turns = [
            {n: attempt(n, functools.partial(w.run, turn)) for n, w in workloads.items()}
            for _ in range(_TURNS)
        ]

    steps = sum(len(group.steps) for group in turn)
    times = {
        name: 1000 * statistics.median(one[name].seconds for one in turns) / steps
        for name in candidates
        if name not in notes
    }
    best = fastest(times)
    compiler.keep_options({kind: candidates[best]})
    trials = {
        name: {"compiler_options": dict(options)}
        | ({"skipped": notes[name]} if name in notes else {"ms_per_step": times[name]})
        for name, options in candidates.items()
    }
    return {"best": best, "trials": trials, "stored_in": str(compiler.options_path())}


def fastest(times: dict[str, float]) -> str:
    best = min(times, key=times.__getitem__)
    return best if times[best] * _LEAST_GAIN <= times[DEFAULTS] else DEFAULTS


def _agree(ours: np.ndarray, wanted: np.ndarray) -> bool:
    errors, sizes = (np.linalg.norm(x, axis=1) for x in (ours - wanted, wanted))
    return bool((errors <= _TOLERANCE * sizes).all())
