"""The only module that knows pmap. Steps are written for one device, and sum with `total`."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from qg_jax import assets
from qg_jax.numerics import round_up
from qg_jax.runtime import hosts, memory

_AXIS = "devices"


@functools.cache
def set_up_compiler() -> None:
    """Turns JAX's persistent cache on, unless the user has already pointed it somewhere."""

    def tidy(event: str, duration_secs: float, **_: object) -> None:
        # Compiling needs hundreds of megabytes, as does a step. Their peaks should not add up.
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            memory.release_freed()

    jax.monitoring.register_event_duration_secs_listener(tidy)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(assets.cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def count() -> int:
    """Over all processes."""
    return jax.device_count()


def describe() -> dict[str, Any]:
    kind = jax.local_devices()[0].device_kind
    return {"devices": count(), "processes": jax.process_count(), "device_kind": kind}


def summary() -> str:
    many = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"{count()} x {jax.local_devices()[0].device_kind}{many}"


def own_places(batch_size: int, parts: int = 1) -> range:
    """This process's rows of a batch, which filler makes divide among devices and `parts`."""
    each = round_up(batch_size, count() * parts) // jax.process_count()
    return range(jax.process_index() * each, (jax.process_index() + 1) * each)


def total(tree: Any) -> Any:
    """Inside a step: the sum over all devices."""
    return lax.psum(tree, _AXIS) if count() > 1 else tree  # Alone, it would still copy.


def make_room(pending: Any, usual_steps: int) -> None:
    """Before a step. A CPU's scratch is the host's memory, and it gains nothing from a queue."""
    if jax.default_backend() == "cpu":
        jax.block_until_ready(pending)
        memory.release_excess(usual_steps)


def start_beside(step: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a compiled step so that a lone CPU runs it beside earlier ones, and not after them.

    Search's small operations leave cores idle. XLA queues the steps of each thread apart.
    """
    if jax.default_backend() != "cpu" or count() > 1:  # Collectives must keep their order.
        return step(*arguments)
    started: Future[Any] = Future()

    def start() -> None:
        try:
            started.set_result(step(*arguments))
        except BaseException as error:
            started.set_exception(error)

    threading.Thread(target=start).start()
    return started.result()


def from_leader(tree: Any) -> Any:
    """The leader's arrays, on every host. The others supply only the shapes."""
    if jax.process_count() == 1:
        return tree
    return multihost_utils.broadcast_one_to_all(tree, is_source=hosts.is_leader())


def replicate(tree: Any) -> Any:
    """Puts a copy on each of this process's devices, so that no step has to."""
    return jax.device_put(jax.device_get(tree), _sharding())


def shard(rows: Any) -> Any:
    """Gives each of this process's devices its share of the leading axis."""
    n = jax.local_device_count()
    shares = jax.tree.map(lambda x: x.reshape(n, len(x) // n, *x.shape[1:]), rows)
    return jax.device_put(shares, _sharding(_AXIS))


def unshard(shares: Any) -> Any:
    """The inverse of `shard`. It waits for the devices."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), jax.device_get(shares))


def parallel_map(step: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Compiles `step(shared, shares)`. Each device keeps its own result."""
    return jax.pmap(step, _AXIS, in_axes=(None, 0))


def parallel_gather(step: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The same, but every device gets the rows of all."""

    def gathered(shared: Any, shares: Any) -> Any:
        return lax.all_gather(step(shared, shares), _AXIS, tiled=True)

    return jax.pmap(gathered, _AXIS, in_axes=(None, 0), out_axes=None)


def parallel_update(step: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    """Compiles `step(state, shared, shares)`, whose results are the same on every device.

    The old state's memory is reused.
    """
    return jax.pmap(step, _AXIS, in_axes=(None, None, 0), out_axes=None, donate_argnums=0)


def parallel_add() -> Callable[[Any, Any], Any]:
    """Adds a device's result to its earlier one, in place."""
    return jax.pmap(functools.partial(jax.tree.map, lax.add), donate_argnums=0)


@functools.cache
def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), (_AXIS,)), PartitionSpec(*axes))
