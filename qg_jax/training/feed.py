"""Brings batches to the devices ahead of their steps, and several steps' worth as one array.

Each transfer to a device costs more than its bytes do.
"""

import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array

from qg_jax.data.grouping import Group, loads
from qg_jax.data.prefetch import prefetched
from qg_jax.decoding.search import Limits
from qg_jax.interfaces import Batch
from qg_jax.runtime import devices


class Schedule(NamedTuple):
    """What changes from step to step. Steps get it as arrays, so that nothing compiles again."""

    step: int
    learning_rate: float
    forcing: float


class StepInputs(NamedTuple):
    """What one device gets for one step. The leaves of the first two start with (part, row)."""

    batch: Batch
    experience: Any  # The rollouts' limits; or, where the host rewards them, the rollouts.
    rollout_key: Array
    loss_key: Array
    learning_rate: Array
    forcing: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """The inputs of several steps. Each array starts with (device, step)."""

    words: Any  # The leaves of four-byte numbers, side by side.
    others: list[Any]
    layout: Any = field(metadata={"static": True})
    specs: tuple[tuple[tuple[int, ...], np.dtype], ...] = field(metadata={"static": True})

    def unpack(self, step: Any) -> StepInputs:
        """On a device, which has no device axis."""
        words, *others = (
            lax.dynamic_index_in_dim(x, step, keepdims=False) for x in (self.words, *self.others)
        )
        leaves, at = [], 0
        for shape, dtype in self.specs:
            if dtype.itemsize == 4:
                leaf, at = words[at : at + math.prod(shape)], at + math.prod(shape)
                leaves.append(lax.bitcast_convert_type(leaf, dtype).reshape(shape))
            else:
                leaves.append(others.pop(0))
        keys, rates, (batch, limits) = jax.tree.unflatten(self.layout, leaves)
        rollout_key, loss_key = (jax.random.wrap_key_data(x, impl="threefry2x32") for x in keys)
        return StepInputs(batch, limits, rollout_key, loss_key, *rates)


class Fed(NamedTuple):
    batches: Batch  # On the host.
    packed: Packed  # On the devices.


class Dispatch(NamedTuple):
    """The steps of one call to the devices."""

    group: Group
    fed: Fed
    span: range  # The group's steps among those in `fed`.


def pack(
    rows: tuple[Batch, Limits],
    schedule: Sequence[Schedule],
    seed: Sequence[int],
    split: tuple[int, int],
    room: int,
) -> Packed:
    """`rows` has one batch after another, and each is split among so many (devices, parts).

    The step axis is filled up to `room`, so that fewer steps need no other program.
    """
    steps, local = len(schedule), split[0]
    each = len(rows[0].weight) // (steps * math.prod(split))
    rows = jax.tree.map(lambda x: x.reshape(steps, *split, each, *x.shape[1:]).swapaxes(0, 1), rows)
    keys = [np.random.SeedSequence([*seed, x.step]).generate_state(4) for x in schedule]
    rates = np.array(local * [[(x.learning_rate, x.forcing) for x in schedule]], np.float32)
    leaves, layout = jax.tree.flatten((np.reshape(local * keys, (local, steps, 2, 2)), rates, rows))

    def joined(arrays: list[np.ndarray]) -> np.ndarray:
        shape = local, room, sum(x.shape[2] for x in arrays), *arrays[0].shape[3:]
        whole = np.zeros(shape, arrays[0].dtype)
        np.concatenate(arrays, axis=2, out=whole[:, :steps])
        return whole

    words = [x.reshape(local, steps, -1).view(np.int32) for x in leaves if x.itemsize == 4]
    others = [joined([x]) for x in leaves if x.itemsize != 4]
    return Packed(joined(words), others, layout, tuple((x.shape[2:], x.dtype) for x in leaves))


def dispatches(
    groups: Iterable[Group], room: int, feed: Callable[[Sequence[Group]], Fed]
) -> Generator[Dispatch, None, None]:
    """One for each group. A thread calls `feed` with groups of one shape, up to `room` steps."""

    def fed(load: dict[int, Group]) -> dict[int, Dispatch]:
        together = feed(list(load.values()))
        ends = itertools.accumulate(len(group.steps) for group in load.values())
        return {
            place: Dispatch(group, together, range(end - len(group.steps), end))
            for (place, group), end in zip(load.items(), ends, strict=True)
        }

    ready: dict[int, Dispatch] = {}
    with closing(prefetched(fed, loads(groups, room))) as coming:
        for place in itertools.count():
            if place not in ready:
                if (load := next(coming, None)) is None:
                    return
                ready |= load
            yield ready.pop(place)


@functools.cache
def bounds(span: range) -> Array:
    """There are few, so they stay on the devices, and a dispatch transfers nothing."""
    return devices.replicate(np.array([span.start, span.stop], np.int32))
