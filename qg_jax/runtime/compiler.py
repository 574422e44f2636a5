"""Sets XLA's compiler up, with its cache and its tuned options, and runs it ahead of need."""

import functools
import importlib.metadata
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
from tqdm import tqdm

from qg_jax.errors import UserError
from qg_jax.runtime import assets, devices, hosts, memory, stopping, tuning
from qg_jax.runtime.files import read_json, write_json
from qg_jax.runtime.workers import cores

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
# XLA launches runs of five kernels or more as one CUDA graph, but each trip of a loop apart. The
# list of what may go in a graph replaces XLA's own, so it repeats that before it adds loops.
_GRAPHED = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE"
_GRAPHS: devices.Options = {"xla_gpu_graph_min_graph_size": 1}
_LOOPS = {**_GRAPHS, "xla_gpu_enable_command_buffer": _GRAPHED}
_CANDIDATES: dict[str, dict[str, devices.Options]] = {
    "gpu": {
        "small_graphs": _GRAPHS,
        "loops_in_graphs": _LOOPS,
        "loops_unrolled_in_graphs": {**_LOOPS, "xla_gpu_command_buffer_unroll_loops": True},
    },
    "tpu": {"more_vector_memory": {"xla_tpu_scoped_vmem_limit_kib": 65536}},
    "cpu": {"wide_vectors": {"xla_cpu_prefer_vector_width": 512}},
}
_tuned: dict[str, devices.Options] = {}


def set_up() -> None:
    """All processes must call it. They take the leader's options, to compile the same programs."""
    _use_cache()
    tuned = hosts.from_leader(_read_options)
    _tuned.clear()
    _tuned.update(tuned)


def options(kind: str) -> devices.Options:
    """What `bench --tune` chose for a kind of step. Without it, nothing: XLA's defaults."""
    return _tuned.get(kind, {})


def candidates() -> dict[str, devices.Options]:
    """The sets of options that are worth timing on this platform, by name."""
    return _CANDIDATES.get(jax.default_backend(), {})


def options_path() -> Path:
    setting = devices.describe()["device_kind"], importlib.metadata.version("jaxlib")
    return assets.cache_dir() / "tuned" / f"{assets.fingerprint(setting)}.json"


def keep_options(by_kind: Mapping[str, devices.Options]) -> None:
    """Other kinds keep theirs."""
    write_json(options_path(), _read_options() | dict(by_kind))


def ahead(
    tasks: Sequence[Callable[[], object]], label: str, poll: Callable[[], None] = lambda: None
) -> None:
    """Runs compilations side by side. `poll` may raise, which abandons those under way.

    All processes call `poll` equally often.
    """
    size = min(tuning.current().compiles_at_once, cores())
    pool = futures.ThreadPoolExecutor(size, stopping.EXPENDABLE)
    try:
        with tqdm(total=len(tasks), desc=f"Compiling {label}", unit=" shapes", leave=False) as bar:
            left = {pool.submit(task) for task in tasks}
            while any(hosts.gather(bool(left))):
                poll()
                if not left:  # Another process is still at work.
                    time.sleep(_POLL_SECONDS)
                done, left = futures.wait(left, _POLL_SECONDS, futures.FIRST_EXCEPTION)
                for task in done:
                    task.result()
                bar.update(len(done))
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def spare_threads() -> int:
    """How many compilations can run while steps do. A CPU's steps take all its cores."""
    most = tuning.current().compiles_at_once
    return min(most, cores() - 1) if most > 1 else 0


@contextmanager
def meanwhile(tasks: Sequence[Callable[[], object]]) -> Iterator[None]:
    """Runs compilations on the spare cores, for as long as the block lasts.

    Their errors are dropped, since compiling the same when it is needed raises them again.
    """
    pool = futures.ThreadPoolExecutor(max(spare_threads(), 1), stopping.EXPENDABLE)
    try:
        for task in tasks:
            pool.submit(task)
        yield
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@functools.cache
def _use_cache() -> None:
    """Turns JAX's persistent cache on, unless the user has already pointed it somewhere."""

    def tidy(event: str, duration_secs: float, **_: object) -> None:
        # Compiling needs hundreds of megabytes, as does a step. Their peaks should not add up.
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            memory.release_freed()

    if jax.default_backend() == "cpu":
        jax.monitoring.register_event_duration_secs_listener(tidy)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(assets.cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _read_options() -> dict[str, Any]:
    if not (path := options_path()).is_file():
        return {}
    try:
        found = read_json(path)
    except UserError:
        found = None
    if isinstance(found, dict) and all(isinstance(value, dict) for value in found.values()):
        return found
    log.warning("%s is damaged, so XLA's defaults are used. bench --tune writes it anew.", path)
    return {}
