"""Make a quiz in your browser, or call a JSON API."""

import importlib.util
from argparse import ArgumentParser, Namespace
from typing import Any

from qg_jax.cli.flags import Overrides, count, path
from qg_jax.errors import UserError


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", type=path, help="bundled (the default), best, a model folder or a workdir"
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="where to listen; by default only for this computer"
    )
    parser.add_argument(
        "--port", type=int, default=8000, metavar="N", help="8000 by default; 0 takes a free one"
    )
    parser.add_argument(
        "--max_characters", type=count, metavar="N", help="the longest text; 500,000 by default"
    )
    parser.add_argument(
        "--max_queue", type=count, metavar="N", help="the most requests at once; 64 by default"
    )


def run(flags: Namespace, overrides: Overrides) -> Any:
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise UserError('serve needs the serve extra: pip install ".[serve]".')
    from qg_jax.server.limits import Limits
    from qg_jax.server.serve import serve

    given = {name: x for name in Limits._fields if (x := getattr(flags, name, None))}
    serve(flags.model, flags.host, flags.port, Limits(**given))
