"""Train every row of a table, or every point of a grid. Run it again to resume."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qg_jax import config
from qg_jax.cli.flags import (
    Overrides,
    add_cluster,
    add_config,
    add_dry_run,
    add_workdir,
    count,
    minutes,
    names,
    required,
)
from qg_jax.errors import UserError
from qg_jax.studies import tables

if TYPE_CHECKING:
    from qg_jax.studies.plan import Planned


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--table", help=f"a file of rows, or one of {', '.join(tables.TABLES)}")
    parser.add_argument(
        "--grid",
        type=_axis,
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="train with each of these values; repeat it for every combination",
    )
    parser.add_argument("--rows", type=names, metavar="A,B", help="train only these rows")
    parser.add_argument("--seeds", type=count, metavar="N", help="how many runs each row gets")
    add_dry_run(parser)
    add_config(parser, unless_given="the table's own by default")
    add_workdir(parser)
    add_cluster(parser)


def run(flags: Namespace, overrides: Overrides) -> Any:
    (name, runs), limit = plan(flags, overrides), minutes(flags)
    from qg_jax.studies.sweep import sweep

    return sweep(runs, flags.workdir or Path("runs") / name, limit, flags.dry_run)


def plan(flags: Namespace, overrides: Overrides) -> tuple[str, list["Planned"]]:
    """The sweep's name, and its runs."""
    from qg_jax.studies.plan import plan as plan_runs

    table, grid = flags.table if flags.grid else required(flags, "table"), dict(flags.grid)
    if len(grid) < len(flags.grid):
        raise UserError("--grid names a key twice. Give all its values at once, as in KEY=A,B.")
    if flags.rows and table is None:
        raise UserError("--rows picks from a --table. For a grid, give only the values you want.")
    spec = flags.config or tables.base_of(table)
    base = config.resolve(spec, overrides)
    runs = plan_runs(base, overrides, table, flags.rows or (), flags.seeds, grid)
    return f"{Path(table or 'grid').stem}-{config.run_name(spec, overrides)}", runs


def _axis(text: str) -> tuple[str, list[str]]:
    key, equals, values = text.partition("=")
    if not (equals and all(names(values))):
        raise ArgumentTypeError(f"must be a key and its values, as in model.hops=1,2, not {text!r}")
    return key.strip(), names(values)
