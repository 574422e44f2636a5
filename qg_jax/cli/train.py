"""Prepare the data, train, and test. Run it again to resume. This is the default command."""

from argparse import ArgumentParser, Namespace
from typing import Any

from qg_jax import config
from qg_jax.cli.flags import (
    Overrides,
    add_cluster,
    add_config,
    add_dry_run,
    add_workdir,
    default_workdir,
    minutes,
    required,
)
from qg_jax.cli.summary import Trained
from qg_jax.runtime import hosts


def add_flags(parser: ArgumentParser) -> None:
    add_config(parser, unless_given="by default that of the run in --workdir")
    add_workdir(parser)
    parser.add_argument("--profile", action="store_true", help="trace five steps of each stage")
    add_dry_run(parser)
    add_cluster(parser)


def run(flags: Namespace, overrides: Overrides) -> Any:
    if flags.workdir and not flags.config:
        from qg_jax.stored.workdir import stored_settings

        settings = config.override(stored_settings(flags.workdir), overrides)
    else:
        settings = config.resolve(required(flags, "config"), overrides)
    limit = minutes(flags)
    workdir = flags.workdir or default_workdir(flags, overrides)
    from qg_jax.training.dry_run import describe_job
    from qg_jax.training.job import train

    if flags.dry_run:
        return hosts.from_leader(describe_job, settings, workdir)
    return Trained(train(settings, workdir, limit, flags.profile), workdir, settings.protocol)
