"""python -m launch {local,slurm,tpu} [OPTIONS] [--dry_run] [QG-JAX ARGUMENTS]"""

import argparse
import sys
from collections.abc import Sequence

from launch import local, slurm, tpu
from launch.job import Job
from qg_jax.cli.parser import expanded
from qg_jax.errors import UserError


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m launch", allow_abbrev=False)
    targets = parser.add_subparsers(required=True)
    for module in (local, slurm, tpu):
        target = targets.add_parser(
            module.__name__.rpartition(".")[2],
            help=module.__doc__,
            description=module.__doc__,
            epilog="All other arguments go to qg-jax, as in --config=sta_rl --config.seed=1.",
            allow_abbrev=False,
        )
        module.add_options(target)
        target.add_argument("--dry_run", action="store_true", help="only print what would be done")
        target.set_defaults(launch=module.launch)
    try:
        # Here and now, since a worker may lack a flag file, or start after it has changed.
        options, arguments = parser.parse_known_args(expanded(argv))
        return options.launch(options, Job.checked(arguments))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
