"""The only module that knows pmap. Steps are written for one device, and sum with `total`."""

import functools
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from qg_jax.errors import TrainingError
from qg_jax.numerics import round_up
from qg_jax.runtime import hosts, memory

_AXIS = "devices"
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)

# Tracing holds the interpreter's lock anyway, so threads would gain nothing.
_tracing = threading.Lock()
Options = Mapping[str, Any]  # For XLA's compiler.


def count() -> int:
    """Over all processes."""
    return jax.device_count()


def describe() -> dict[str, Any]:
    kind = jax.local_devices()[0].device_kind
    return {"devices": count(), "processes": jax.process_count(), "device_kind": kind}


def summary() -> str:
    many = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"{count()} x {jax.local_devices()[0].device_kind}{many}"


def memory_limit() -> int | None:
    """The bytes that one device has for us, if it says."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def own_places(batch_size: int, parts: int = 1) -> range:
    """This process's rows of a batch, which filler makes divide among devices and `parts`."""
    each = round_up(batch_size, count() * parts) // jax.process_count()
    return range(jax.process_index() * each, (jax.process_index() + 1) * each)


def total(tree: Any) -> Any:
    """Inside a step: the sum over all devices."""
    return lax.psum(tree, _AXIS) if lax.axis_size(_AXIS) > 1 else tree  # Alone, it would copy.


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


def blank(tree: Any) -> Any:
    """Zeros of the same shapes, on the host. They take no memory."""
    return jax.tree.map(lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), tree)


def as_replicated(tree: Any) -> Any:
    """What `replicate` would give, but without the arrays: enough to compile for."""
    if jax.process_count() > 1:  # pmap then lowers only from arrays.
        return blank(tree)
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=_sharding()), tree
    )


def shard(rows: Any) -> Any:
    """Gives each of this process's devices its share of the leading axis."""
    n = jax.local_device_count()
    shares = jax.tree.map(lambda x: x.reshape(n, len(x) // n, *x.shape[1:]), rows)
    return put_shares(shares)


def put_shares(shares: Any) -> Any:
    """The same, for arrays whose leading axis already has one place a device."""
    return jax.device_put(shares, _sharding(_AXIS))


def unshard(shares: jax.Array) -> np.ndarray:
    """The inverse of `shard`, for one array. It waits for the devices."""
    shards = sorted(shares.addressable_shards, key=lambda shard: shard.index[0].start or 0)
    return np.concatenate([np.asarray(shard.data)[0] for shard in shards])


class Program:
    """`step(*shared, shares)` on every device, compiled once for each shape of `shares`.

    With `agrees`, the result is the same on every device; otherwise each keeps its own. With
    `donates`, the first argument's memory is reused. pmap's own calls take no compiler options,
    and spend longer in Python than an accelerator can wait.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        in_axes: tuple[int | None, ...],
        options: Options,
        agrees: bool = False,
        donates: bool = False,
    ) -> None:
        self._in_axes, self._options = in_axes, dict(options)
        self._map = functools.partial(
            jax.pmap,
            step,
            _AXIS,
            in_axes=in_axes,
            out_axes=None if agrees else 0,
            donate_argnums=(0,) if donates else (),
        )
        self.traceable = self._map()
        self._compiled: dict[Any, jax.stages.Compiled] = {}
        self._compiling: dict[Any, threading.Lock] = {}
        self.compile_seconds = 0.0

    def __call__(self, *arguments: Any) -> Any:
        compiled = self.compile(*arguments)
        if jax.process_count() > 1:
            arguments = tuple(map(_global, arguments, self._in_axes))
        return compiled(*arguments)

    def compile(self, *arguments: Any) -> jax.stages.Compiled:
        """Runs nothing. Other threads may compile other shapes meanwhile."""
        leaves, layout = jax.tree.flatten(arguments[-1])
        key = layout, *(leaf.shape for leaf in leaves)
        if found := self._compiled.get(key):
            return found
        with self._compiling.setdefault(key, threading.Lock()):
            if not (found := self._compiled.get(key)):
                began = time.perf_counter()
                with _tracing:
                    lowered = self.traceable.lower(*arguments)
                found = self._compiled[key] = _fitting(lowered.compile(self._options or None))
                self.compile_seconds += time.perf_counter() - began
        return found

    def lower_for(self, device: Any, *arguments: Any) -> jax.stages.Lowered:
        """For one device that need not be here, from arguments for one device."""
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
        return self._map(devices=[device]).lower(*shapes)

    def forget(self) -> None:
        self._compiled.clear()


def forget_traces() -> None:
    """They would hold their memory to the end of the process."""
    with _tracing:
        jax.clear_caches()


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Turns running out of memory, in any of the ways that it shows, into a message."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        raise TrainingError(f"The device ran out of memory ({cause}). {advice}") from error


def _fitting(compiled: jax.stages.Compiled) -> jax.stages.Compiled:
    """A GPU compiles a step that is too large for it, and would fail only on running it."""
    if (limit := memory_limit()) and (sizes := compiled.memory_analysis()):
        needed = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
        needed += sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        if needed > limit:
            raise MemoryError(f"a step needs {needed / 1e9:.3g} GB, of {limit / 1e9:.3g} GB")
    return compiled


def gathered(rows: Any) -> Any:
    """Inside a step: the rows of all devices."""
    return lax.all_gather(rows, _AXIS, tiled=True)


def _global(tree: Any, axis: int | None) -> Any:
    """This process's arrays as its part of the job's. Nothing is copied."""
    sharding = _sharding(*(() if axis is None else (_AXIS,)), everywhere=True)

    def joined(x: jax.Array) -> jax.Array:
        if not x.is_fully_addressable:
            return x
        shape = x.shape if axis is None else (count(), *x.shape[1:])
        shards = [shard.data for shard in x.addressable_shards]
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)

    return jax.tree.map(joined, tree)


@functools.cache
def _sharding(*axes: str, everywhere: bool = False) -> NamedSharding:
    processes: Sequence[int] = range(jax.process_count()) if everywhere else [jax.process_index()]
    members = [device for index in processes for device in jax.local_devices(index)]  # As pmap's.
    return NamedSharding(Mesh(np.array(members), (_AXIS,)), PartitionSpec(*axes))
