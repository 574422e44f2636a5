"""Finds the subcommand in a command line, and parses its flags and the config's overrides.

absl takes its own flags and JAX's. It has no subcommands, so argparse takes what is left.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import absl.app  # noqa: F401  It defines flags, which the launchers must know too.
from absl.flags import FLAGS
from absl.flags import Error as FlagError

import qg_jax
from qg_jax.cli import (
    bench,
    evaluate,
    generate,
    pack,
    prepare,
    ratings,
    report,
    score,
    serve,
    sheet,
    sweep,
    train,
)
from qg_jax.cli.flags import Overrides
from qg_jax.errors import UserError

_COMMANDS = (
    *(train, generate, serve, prepare, evaluate, pack, score),
    *(bench, sweep, report, sheet, ratings),
)
_OVERRIDE = "--config."
# absl's own help knows nothing of the commands, and ends with status 1.
_HELP = ("-h", "--help", "--helpshort", "-?")


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


def parse(argv: Sequence[str]) -> tuple[Namespace, Overrides]:
    """Flags may stand before the command, and among its paths. `run` is the command's function."""
    program, commands = _parsers()
    arguments, overrides = _without_overrides(program, expanded(argv))
    arguments = _without_absl_flags(program, arguments)
    takes_value = {
        flag: action.nargs != 0
        for parser in commands.values()
        for flag, action in parser._option_string_actions.items()
    }
    words = (
        i
        for i, argument in enumerate(arguments)
        if not argument.startswith("-") and not (i and takes_value.get(arguments[i - 1]))
    )
    name = None if (at := next(words, None)) is None else arguments.pop(at)
    if name is None:
        program.parse_known_args([x for x in arguments if x in ("--help", "--version")])
    elif name not in commands:
        program.parse_args([name])  # It lists the commands.
    parser = commands[name := name or "train"]
    flags, others = parser.parse_known_intermixed_args(arguments)
    if overrides and "config" not in flags:
        others.append("--config")
    for flag in (other.partition("=")[0] for other in others):
        if flag in takes_value:
            parser.error(f"{name} does not take {flag}")
    if others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if "paths" in flags and not flags.paths:
        parser.error(f"{name} needs one path or more")
    return flags, overrides


def expanded(argv: Sequence[str]) -> list[str]:
    """With the lines of each --flagfile in its place."""
    with _as_user_error():
        return FLAGS.read_flags_from_files(list(argv))


def _without_absl_flags(parser: ArgumentParser, arguments: list[str]) -> list[str]:
    """Sets them too."""
    if any(x.startswith(("--jax", "--nojax", "--helpfull")) for x in arguments):
        import jax  # Only now, since it takes longer than all the rest of --help.

        if not jax.config.use_absl:
            jax.config.config_with_absl()
    if "--helpfull" in arguments:
        print(parser.format_help(), FLAGS.get_help())
        parser.exit()
    FLAGS.set_gnu_getopt()  # Or absl would stop at the command's name.
    with _as_user_error():
        _, *rest = FLAGS(["", *(x for x in arguments if x not in _HELP)], known_only=True)
    return ["--help", *rest] if any(x in _HELP for x in arguments) else rest


@contextmanager
def _as_user_error() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise UserError(f"A --flagfile is not text: {error}.") from error
    except (FlagError, ValueError) as error:
        cause = str(error).removeprefix("ERROR:: ").removesuffix(".")
        raise UserError(f"{cause}. See qg-jax --helpfull.") from error


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    program = _Parser(
        prog="qg-jax",
        description="Generate questions, and train, test and time the models that do.",
        epilog="qg-jax COMMAND --help lists a command's flags. A command that takes --config "
        "also takes --config.KEY=VALUE, which overrides one key. Every command takes "
        "--flagfile=FILE, absl's logging flags and JAX's own, which --helpfull lists.",
        allow_abbrev=False,
    )
    subparsers = program.add_subparsers(title="commands", metavar="COMMAND")
    for module in _COMMANDS:
        name, about = module.__name__.rpartition(".")[2], module.__doc__
        parser = subparsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        parser.set_defaults(command=name, run=module.run)
        parser.set_defaults(coordinator=None, num_processes=None, process_id=None)
        module.add_flags(parser)
    for parser in (program, *subparsers.choices.values()):
        parser.add_argument("--version", action="version", version=qg_jax.__version__)
    return program, subparsers.choices


def _without_overrides(parser: ArgumentParser, argv: Sequence[str]) -> tuple[list[str], Overrides]:
    overrides, plain, remaining = {}, [], iter(argv)
    for argument in remaining:
        if argument.startswith(_OVERRIDE):
            key, equals, text = argument.removeprefix(_OVERRIDE).partition("=")
            value = text if equals else next(remaining, "--")
            if not equals and value.startswith("--"):
                parser.error(f"{argument} needs a value")
            overrides[key] = value
        elif argument in ("--text", "--answer") and (value := next(remaining, "--"))[:2] != "--":
            plain.append(f"{argument}={value}")  # argparse would take "-5°C" for a flag.
        elif argument in ("--text", "--answer"):
            parser.error(f"{argument} needs a value; for one that starts with --, use {argument}=")
        else:
            plain.append(argument)
    return plain, overrides
