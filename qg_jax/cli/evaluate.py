"""Decode and score the test set with a trained model."""

from argparse import ArgumentParser, Namespace
from typing import Any

from qg_jax import config
from qg_jax.cli.flags import (
    Overrides,
    add_cluster,
    add_config,
    default_workdir,
    path,
)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        type=path,
        help="a model folder, a workdir, bundled or best; the config's run by default",
    )
    add_config(parser, unless_given="the model's by default")
    parser.add_argument("--output", type=path, help="a JSON Lines file to write the questions to")
    add_cluster(parser)


def run(flags: Namespace, overrides: Overrides) -> Any:
    settings = config.resolve(flags.config, overrides) if flags.config else None
    folder = flags.model or default_workdir(flags, overrides)
    from qg_jax.evaluation.evaluate import evaluate
    from qg_jax.stored.model_folder import load_model

    model = load_model(folder)
    return evaluate(model, settings or config.override(model.settings, overrides), flags.output)
