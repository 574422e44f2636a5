"""Lets a signal or a time limit end training between two steps, where it can be saved."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from qg_jax.errors import Aborted, Stopped
from qg_jax.runtime import hosts

EXPENDABLE = "expendable"  # Starts the name of a thread whose work need not be waited for.


def exit_past_threads(status: int) -> None:
    """Exits now if such a thread is at work. XLA cannot be interrupted, and Python would wait."""
    if any(thread.name.startswith(EXPENDABLE) for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


class Stopper:
    def __init__(self, minutes: float | None) -> None:
        self._deadline = time.monotonic() + (math.inf if minutes is None else 60 * minutes)
        self._signal: int | None = None
        self._failure: str | None = None
        self._has_progressed = False

    def abort(self, cause: str) -> None:
        """A request from any thread."""
        self._failure = self._failure or cause

    def note_progress(self) -> None:
        """The time limit counts only after this, so that even a short one lets a run finish."""
        self._has_progressed = True

    def raise_if_requested(self) -> None:
        """All processes call it at the same points, so a request to one stops them together."""
        is_late = self._has_progressed and time.monotonic() >= self._deadline
        requests = hosts.gather([self._signal, is_late, self._failure])
        signals, late, failures = zip(*requests, strict=True)
        if any(failures):
            raise Aborted(next(filter(None, failures)))
        if any(signals) or any(late):
            raise Stopped(next(filter(None, signals), None))

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """SIGTERM, which schedulers repeat, is a request. So is the first Ctrl-C, not a second."""

        def hear(number: int, _: FrameType | None) -> None:
            self._signal = self._signal or number
            if number == signal.SIGINT:
                signal.signal(number, before[number])

        before = {}
        if threading.current_thread() is threading.main_thread():
            numbers = int(signal.SIGTERM), int(signal.SIGINT)
            before = {number: signal.signal(number, hear) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
