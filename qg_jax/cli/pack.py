"""Write a small copy of a model, with its matrices in 8 bits."""

from argparse import ArgumentParser, Namespace
from typing import Any

from qg_jax.cli.flags import (
    Overrides,
    count,
    path,
    required,
)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--model", type=path, help="a model folder, a workdir, bundled or best")
    parser.add_argument("--output", type=path, help="the new model folder")
    parser.add_argument("--words", type=count, metavar="N", help="how many to keep; all by default")
    parser.add_argument("--copy_names", action="store_true", help="never invent a name or a number")


def run(flags: Namespace, overrides: Overrides) -> Any:
    model, output = required(flags, "model"), required(flags, "output")
    from qg_jax.stored.pack import pack

    return pack(model, output, flags.words, flags.copy_names)
