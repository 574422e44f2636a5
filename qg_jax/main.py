"""The `qg-jax` program: it runs one subcommand, and turns its outcome into an exit status."""

import json
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import NoReturn

from absl import app
from absl.logging import get_absl_handler

from qg_jax import config
from qg_jax.cli import logs
from qg_jax.cli.flags import Overrides
from qg_jax.cli.parser import parse
from qg_jax.cli.summary import Trained, summary
from qg_jax.errors import Stopped, TrainingError, UserError
from qg_jax.runtime import hosts, memory, stopping


def main(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    try:
        app.run(_execute, ["qg-jax", *argv], flags_parser=lambda given: parse(given[1:]))
    except SystemExit as end:  # absl ends even a success with it.
        if end.code:
            raise
    except BrokenPipeError:  # As after `| head`. Python would complain again on leaving.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrainingError) else 2
    except Stopped as stop:
        print(stop, file=sys.stderr)
        return stop.exit_status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    finally:
        logging.root.removeHandler(get_absl_handler())
    return 0


def _execute(parsed: tuple[Namespace, Overrides]) -> None:
    flags, overrides = parsed
    with logs.directed():
        config.load_plugins()
        with hosts.joined(hosts.Cluster(flags.coordinator, flags.num_processes, flags.process_id)):
            result = flags.run(flags, overrides)
    if hosts.is_leader() and result is not None:
        _show(result)


def _show(result: object) -> None:
    if isinstance(result, Trained) and sys.stdout.isatty():
        encoding = sys.stdout.encoding
        print(summary(result).encode(encoding, "replace").decode(encoding))
    else:
        print(json.dumps(result.result if isinstance(result, Trained) else result, indent=2))


def run() -> NoReturn:
    memory.reuse_freed()  # Before the flags, since one of JAX's imports JAX, which starts threads.
    memory.collect_seldom()
    if not sys.stderr.isatty():  # A log file keeps every redraw of a progress bar.
        os.environ.setdefault("TQDM_MININTERVAL", "30")
        os.environ.setdefault("TQDM_MAXINTERVAL", "60")
    status = main(sys.argv[1:])
    hosts.leave(status)
    stopping.exit_past_threads(status)
    sys.exit(status)


if __name__ == "__main__":
    run()
