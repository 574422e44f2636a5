"""The `bench` command: times, tunes or counts each kind of step."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from qg_jax import auto, config
from qg_jax.bench import census, table
from qg_jax.bench.baseline import read_baseline
from qg_jax.bench.counting import SHAPE, as_on_a_gpu, count_step
from qg_jax.bench.raw_text import measure_text
from qg_jax.bench.timing import measure, measure_machine
from qg_jax.bench.trials import try_options
from qg_jax.bench.workload import KINDS, load_corpus
from qg_jax.errors import UserError
from qg_jax.runtime import devices
from qg_jax.runtime.provenance import versions
from qg_jax.runtime.workers import worker_pool
from qg_jax.settings import Settings, from_dict, to_dict
from qg_jax.stored.model_folder import load_settings

log = logging.getLogger(__name__)


def bench(
    settings: Settings,
    synthetic: bool,
    baseline: Path | None,
    kinds: Sequence[str] = (),
    batches: int | None = None,
    model: Path | None = None,
) -> dict[str, Any]:
    kinds = _chosen(kinds, KINDS if synthetic else (*KINDS, "generate"))  # Raw text needs a parser.
    if model and "generate" not in kinds:
        raise UserError("--model is only for timing generate.")
    if model:
        load_settings(model)
    baselines = read_baseline(baseline) if baseline else {}
    settings = from_dict(_alone(_resolved, settings))
    report = {"workload": _describe(settings, synthetic), "machine": _alone(measure_machine)}
    for kind in kinds:
        log.info("Timing %s", kind)
        if kind == "generate":
            report[kind] = _alone(measure_text, settings, model, batches)
            continue
        report[kind] = entry = _alone(measure, kind, settings, synthetic, batches)
        entry["matmul_share"] = (
            entry["needed_gflop_per_s"] / report["machine"]["matmul_gflop_per_s"]
        )
        if kind in baselines:
            entry["baseline_examples_per_s"] = baselines[kind]
            entry["speedup"] = entry["examples_per_s"] / baselines[kind]
    log.info("\n%s\n", table.of_times(report))
    return report


def tune(settings: Settings, synthetic: bool, kinds: Sequence[str] = ()) -> dict[str, Any]:
    """`bench --tune`."""
    kinds, settings = _chosen(kinds, KINDS), from_dict(_alone(_resolved, settings))
    report = {"workload": _describe(settings, synthetic)}
    for kind in kinds:
        log.info("Tuning %s", kind)
        report[kind] = _alone(try_options, kind, settings, synthetic)
    log.info("\n%s\n", table.of_trials(report))
    return report


def count_kernels(settings: Settings, target: str, kinds: Sequence[str] = ()) -> dict[str, Any]:
    """`bench --target`."""
    kinds, settings = _chosen(kinds, KINDS), as_on_a_gpu(settings)
    census.device(target)  # A missing package is told before the long work.
    report = {
        "workload": _describe(settings, synthetic=True) | {"positions": SHAPE._asdict()},
        "target": {"name": target, "versions": versions()},
    }
    for kind in kinds:
        log.info("Compiling %s for %s", kind, target)
        report[kind] = count_step(kind, settings, target)
    log.info("\n%s\n", table.of_counts(report))
    return report


def _chosen(kinds: Sequence[str], possible: Sequence[str]) -> Sequence[str]:
    if unknown := [kind for kind in kinds if kind not in possible]:
        raise UserError(f"--kinds takes some of {', '.join(possible)}, not {unknown[0]!r}.")
    return kinds or possible


def _resolved(settings: Settings) -> dict[str, Any]:
    return to_dict(auto.resolved(settings))


def _describe(settings: Settings, synthetic: bool) -> dict[str, Any]:
    """It also prepares the data, once for all the processes that follow."""
    return {
        "data": "synthetic" if synthetic else settings.data.train or settings.data.split,
        "vocab_size": len(load_corpus(settings, synthetic).vocabulary.words),
        "batch_size": settings.rows_per_batch,
        "hidden_size": settings.model.hidden_size,
        "beam_size": settings.decode.beam_size,
        "dtype": settings.dtype,
        "reward": settings.scst.reward,
    }


def _alone(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """A fresh process has its own peak memory, and has the devices to itself."""
    plain = [to_dict(x) if isinstance(x, Settings) else x for x in arguments]
    with worker_pool(1) as pool:
        return pool.submit(_with_plugins, config.PLUGINS, function, plain).result()


def _with_plugins(specs: list[str], function: Callable[..., Any], arguments: list[Any]) -> Any:
    """A class that a config file defines cannot be pickled, so settings arrive as dicts."""
    for spec in specs:
        config.load(spec)
    with devices.explaining_memory("Raise accumulation_steps, or lower batch_size."):
        return function(*(from_dict(x) if isinstance(x, dict) else x for x in arguments))
