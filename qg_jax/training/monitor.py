"""Follows a stage's steps from behind: their curves, their progress bar, and a profile."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

import jax
from tqdm import tqdm

from qg_jax.data.grouping import Group
from qg_jax.errors import TrainingError
from qg_jax.runtime import hosts
from qg_jax.stored.checkpoints import Progress
from qg_jax.training.curves import Curves
from qg_jax.training.feed import Dispatch, Schedule
from qg_jax.training.step import Metrics

log = logging.getLogger(__name__)

_RECENT_DISPATCHES = 100
_WARM_UP_STEPS, _PROFILED_STEPS = 10, 5


class NotFinite(TrainingError):
    """The state that follows it must not be saved."""


class _Running(NamedTuple):
    group: Group
    span: range
    metrics: Metrics
    had_to_compile: bool


class Monitor:
    """It reads one dispatch's metrics while the devices take the next, and counts its steps."""

    def __init__(
        self,
        progress: Progress,
        curves: Curves,
        schedule: Callable[[int], Schedule],
        profile: Path | None = None,
    ) -> None:
        self.curves, self._progress, self._schedule = curves, progress, schedule
        self._running: deque[_Running] = deque()
        self._recent: deque[tuple[float, int, int, float]] = deque(maxlen=_RECENT_DISPATCHES)
        self._bar: tqdm | None = None
        self._profile = profile if hosts.is_leader() else None
        self._warm_at, self._traced = progress.step + _WARM_UP_STEPS, 0

    def begin_round(self, stage: str, steps: range, file: IO[str] | None = None) -> None:
        """`steps` are those from one evaluation to the next."""
        self._end, self._counted_to = steps.stop, time.perf_counter()
        self._idle_since = self._counted_to
        self._bar = tqdm(
            desc=f"{stage}, to step {steps.stop}",
            total=len(steps),
            initial=self._progress.step - steps.start,
            miniters=1,
            file=file,
            postfix="starting",
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]",
        )

    def before(self, dispatch: Dispatch) -> None:
        """A profile traces a few steps, once: after a warm-up, or else before an evaluation."""
        self._progress.input_wait_seconds += time.perf_counter() - self._idle_since
        steps = dispatch.group.steps
        is_time = steps.start >= self._warm_at or self._end - steps.stop < _PROFILED_STEPS
        if self._traced >= _PROFILED_STEPS:
            self.settle()
            self._end_profile()
        elif self._traced:
            self._traced += len(steps)
        elif self._profile and is_time:
            self.settle()
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # It would slow the host, and bury the steps.
            jax.profiler.start_trace(self._profile, profiler_options=options)
            self._traced = len(steps)

    def after(self, dispatch: Dispatch, metrics: Metrics, compile_seconds: float) -> None:
        self._progress.compile_seconds += compile_seconds
        self._running.append(_Running(dispatch.group, dispatch.span, metrics, compile_seconds > 0))
        self.settle(keep=1)
        self._idle_since = time.perf_counter()

    def settle(self, keep: int = 0) -> None:
        """Waits for the dispatches under way. The progress then has every step of the state."""
        while len(self._running) > keep:
            self._count(self._running.popleft())

    def end_round(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._end_profile()

    def close(self) -> None:
        self.end_round()
        self.curves.close()

    def _count(self, done: _Running) -> None:
        progress, rows = self._progress, done.metrics.read(done.span)
        seconds = time.perf_counter() - self._counted_to
        self._counted_to += seconds
        examples = sum(len(bucket.rows) for bucket in done.group.buckets)
        is_typical = not any(one.had_to_compile for one in (done, *self._running))
        speed = {"examples_per_s": examples / seconds} if is_typical else {}
        for metrics, schedule in zip(rows, map(self._schedule, done.group.steps), strict=True):
            progress.step += 1
            for name in ("loss", "gradient_norm", "weight_norm"):
                if not math.isfinite(metrics[name]):
                    raise NotFinite(
                        f"The {name.replace('_', ' ')} is not finite ({metrics[name]}) "
                        f"at step {progress.step}"
                    )
            rates = {"learning_rate": schedule.learning_rate, "forcing": schedule.forcing}
            self.curves.scalars(progress.step, metrics | rates | speed)
        progress.examples += examples
        progress.seconds += seconds
        if is_typical:
            self._recent.append((sum(row["loss"] for row in rows), len(rows), examples, seconds))
        self._show(len(rows))

    def _show(self, new_steps: int) -> None:
        """Loss, speed and time left, from the recent steps that did not have to compile."""
        assert self._bar is not None
        if self._recent:
            loss, steps, examples, seconds = map(sum, zip(*self._recent, strict=True))
            left = tqdm.format_interval((self._end - self._progress.step) * seconds / steps)
            text = f"loss {loss / steps:.2f}, {examples / seconds:.1f} examples/s, {left} left"
            self._bar.set_postfix_str(text, refresh=False)
        self._bar.update(new_steps)

    def _end_profile(self) -> None:
        if self._traced:
            jax.profiler.stop_trace()
            log.info("Wrote a profile under %s", self._profile)
            self._traced, self._profile = 0, None
