"""Failures that the command line reports as one message, without a traceback."""

import signal


class UserError(Exception):
    """A mistake in the input, the config or the set-up. The message gives cause and remedy."""


class TrainingError(Exception):
    """Training cannot go on, though its input was sound."""


class Stopped(Exception):
    """The run was asked to stop, and can be resumed."""

    def __init__(self, signal_number: int | None) -> None:
        cause = signal.Signals(signal_number).name if signal_number else "the time limit"
        super().__init__(f"Stopped by {cause}. Give the same command again to resume.")
        self.exit_status = 128 + signal_number if signal_number else 0


class Aborted(TrainingError, Stopped):
    """The run saves and stops, since a later part of it is bound to fail."""

    def __init__(self, message: str) -> None:
        Exception.__init__(self, message)
