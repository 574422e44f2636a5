"""What every launcher starts: one qg-jax command, as each of its processes must give it."""

import argparse
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from absl.logging import LOG_DIR

from qg_jax import config
from qg_jax.cli import sweep
from qg_jax.cli.parser import parse
from qg_jax.errors import UserError
from qg_jax.runtime import assets
from qg_jax.settings import flatten

_PATH_VARIABLES = ("QG_JAX_CACHE", "QG_JAX_DATA")
_PATH_KEYS = (
    "init_from",
    "model.bert_name",
    *(f"data.{name}" for name in ("train", "dev", "test", "parser", "vectors")),
)


class Process(NamedTuple):
    command: list[str]
    environment: dict[str, str]  # Added to the launcher's own.

    def __str__(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*settings, shlex.join(self.command)])


class Job(NamedTuple):
    name: str
    arguments: list[str]
    config: str | None

    @classmethod
    def checked(cls, arguments: Sequence[str]) -> "Job":
        """Finds a wrong flag or key now, and not after a wait in a queue."""
        flags, overrides = parse(arguments)
        if flags.command not in ("train", "evaluate", "sweep"):
            raise UserError(f"Only train, evaluate and sweep can be launched, not {flags.command}.")
        if (flags.coordinator, flags.num_processes, flags.process_id) != (None, None, None):
            raise UserError("The launcher sets --coordinator, --num_processes and --process_id.")
        refuse_urls(os.environ)
        config.load_plugins()
        refuse_urls(overrides)
        assets.local_path(LOG_DIR.value, "--log_dir")
        if flags.command == "sweep":
            name, runs = sweep.plan(flags, overrides)
            for run in runs:
                refuse_urls(flatten(run.settings))
            return cls(name, list(arguments), flags.config)
        if flags.config is None:  # The stored one counts, which may exist only on the workers.
            folder = flags.workdir if flags.command == "train" else flags.model
            if folder is None:
                raise UserError("Give the job a --config, such as --config=sta_rl.")
            config.check_overrides(overrides)
            return cls(folder.name or flags.command, list(arguments), None)
        refuse_urls(flatten(config.resolve(flags.config, overrides)))
        return cls(config.run_name(flags.config, overrides), list(arguments), flags.config)

    def process(self, coordinator: str, count: int, index: int, gpus: range) -> Process:
        """With no `gpus`, it takes whatever devices it finds."""
        command = [sys.executable, "-m", "qg_jax.main", *self.arguments]
        if count == 1 and not gpus:
            return Process(command, {})
        place = f"--coordinator={coordinator}", f"--num_processes={count}", f"--process_id={index}"
        environment = {"JAX_LOCAL_DEVICE_IDS": ",".join(map(str, gpus))} if gpus else {}
        return Process([*command, *place], environment)


def refuse_urls(values: Mapping[str, str]) -> None:
    """Among variables or config keys. The paths themselves may exist only on the workers."""
    for name in (*_PATH_VARIABLES, *_PATH_KEYS):
        assets.local_path(values.get(name, ""), name)


def gpu_share(gpus: int, processes: int, index: int) -> range:
    """The GPUs of one of a machine's processes."""
    each, rest = divmod(gpus, processes)
    if rest:
        raise UserError(f"{gpus} GPUs do not divide among a machine's {processes} processes.")
    return range(index * each, (index + 1) * each)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)
