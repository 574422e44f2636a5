"""Turn finished runs into a page and a table."""

from argparse import ArgumentParser, Namespace
from typing import Any

from qg_jax.cli.flags import (
    Overrides,
    path,
)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        type=path,
        metavar="PATH",
        help="workdirs, sweeps' folders, bundled, best, model folders, or files of questions",
    )
    parser.add_argument(
        "--output", type=path, default="report.html", help="the page; report.html by default"
    )
    parser.add_argument("--baseline", type=path, help="the one that the others are compared with")
    parser.add_argument(
        "--tokenized", action="store_true", help="split the files' questions only on white space"
    )


def run(flags: Namespace, overrides: Overrides) -> Any:
    from qg_jax.studies.report.page import report

    return report(flags.paths, flags.output, flags.baseline, flags.tokenized)
