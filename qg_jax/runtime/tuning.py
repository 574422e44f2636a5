"""One record for each platform, of which forms its steps take and at what sizes.

A CPU pays for arithmetic, so it skips padding, in loops that the data ends. An accelerator pays
for each kernel that it launches, so it takes everything at once, in loops of a fixed length.
No form or size changes a result beyond rounding, nor the shape of anything stored.
"""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from qg_jax.errors import UserError

VARIABLE = "QG_JAX_FORMS"


@dataclass(frozen=True)
class Tuning:
    skips_padding: bool  # Chooses between the two sets of forms.
    encoder_unroll: int  # Time steps in one trip of a loop of fixed length.
    decoder_unroll: int  # The same. Its square is that of Sinkhorn's iterations.
    steps_per_dispatch: int  # The most training steps that one call to the devices takes.
    rewards_on_device: bool  # Whether a wait for the host costs more than the exact WMD is worth.
    most_joined: int | None  # A weight with more numbers is not copied into the state's vectors.
    words_per_part: int | None  # Longer sources are trained on in parts, to bound the memory.
    search_rows: int | None  # For a device to search at once. None stands for a training batch.
    releases_pages: bool  # Whether what was read of a mapped store is let go after each batch.
    compiles_at_once: int  # Each takes hundreds of megabytes of the host's memory.


PLATFORMS = {
    "cpu": Tuning(
        skips_padding=True,
        encoder_unroll=1,
        decoder_unroll=1,
        steps_per_dispatch=1,
        rewards_on_device=False,
        most_joined=2**16,
        words_per_part=56,
        search_rows=None,
        releases_pages=True,
        compiles_at_once=1,
    ),
    "gpu": Tuning(
        skips_padding=False,
        encoder_unroll=8,
        decoder_unroll=4,
        steps_per_dispatch=8,
        rewards_on_device=True,
        most_joined=None,
        words_per_part=None,
        search_rows=256,
        releases_pages=False,
        compiles_at_once=4,
    ),
    "tpu": Tuning(  # It runs a loop without the host, so unrolling would only slow compiling.
        skips_padding=False,
        encoder_unroll=1,
        decoder_unroll=1,
        steps_per_dispatch=8,
        rewards_on_device=True,
        most_joined=None,
        words_per_part=None,
        search_rows=128,
        releases_pages=False,
        compiles_at_once=4,
    ),
}
_forced: ContextVar[Tuning | None] = ContextVar("forced", default=None)


def current() -> Tuning:
    """A step keeps the forms that were current when it was traced."""
    if tuning := _forced.get():
        return tuning
    if not (name := os.environ.get(VARIABLE)):
        return PLATFORMS.get(jax.default_backend(), PLATFORMS["gpu"])
    if name not in PLATFORMS:
        raise UserError(f"{VARIABLE} must be one of {', '.join(PLATFORMS)}, not {name!r}.")
    return PLATFORMS[name]


def has_bfloat16() -> bool:
    """Whether the platform multiplies faster in bfloat16 than in float32."""
    if current() == PLATFORMS["cpu"]:
        with suppress(OSError):
            return "avx512_bf16" in Path("/proc/cpuinfo").read_text(encoding="utf-8")
        return False
    # Of the accelerators that JAX runs on, only NVIDIA's before Ampere lack it.
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return not major.isdecimal() or int(major) >= 8


@contextmanager
def forced(tuning: Tuning) -> Iterator[None]:
    """For this thread alone."""
    token = _forced.set(tuning)
    try:
        yield
    finally:
        _forced.reset(token)


def in_forms(forms: Tuning, step: Callable[..., Any]) -> Callable[..., Any]:
    """`step`, which takes those forms whichever thread traces it."""

    @functools.wraps(step)
    def held(*arguments: Any) -> Any:
        with forced(forms):
            return step(*arguments)

    return held
