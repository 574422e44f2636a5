"""Sends the log where absl's flags say. Without them, it is bare lines on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from absl import flags
from absl import logging as absl_logging

from qg_jax.errors import UserError
from qg_jax.runtime import assets

FLAGS = flags.FLAGS


@contextmanager
def directed() -> Iterator[None]:
    """It needs the flags to be parsed."""
    ours, handler = logging.getLogger("qg_jax"), absl_logging.get_absl_handler().python_handler
    handler.stream = sys.stderr
    absl_logging.use_absl_handler()
    if not FLAGS["verbosity"].present:  # At absl's default, Orbax logs pages for each checkpoint.
        absl_logging.set_verbosity(absl_logging.WARNING)
    if "qg_jax" not in FLAGS.logger_levels:
        ours.setLevel(logging.NOTSET if FLAGS["verbosity"].present else logging.INFO)
    if FLAGS["log_dir"].present:
        _open_file(handler)
    handler.setFormatter(absl_logging.PythonFormatter() if _wants_prefix() else None)
    # Directly, since tqdm can keep lines clear of its bar only for a logger's own stream handler.
    ours.addHandler(handler)
    ours.propagate = False
    try:
        yield
    finally:
        ours.removeHandler(handler)
        ours.propagate = True


def _wants_prefix() -> bool:
    """The time and the source of each line, where it is kept or many libraries log."""
    if FLAGS["showprefixforinfo"].present:
        return FLAGS.showprefixforinfo
    return FLAGS["log_dir"].present > 0 or FLAGS.verbosity >= absl_logging.INFO


def _open_file(handler: absl_logging.PythonHandler) -> None:
    """Outside Google, absl leaves this call to the program."""
    folder = assets.local_path(FLAGS.log_dir, "--log_dir").expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        handler.use_absl_log_file("qg-jax", str(folder))
    except OSError as error:
        raise UserError(f"--log_dir: cannot write in {folder}: {error}") from error
