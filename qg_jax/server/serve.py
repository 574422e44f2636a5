"""The `serve` command."""

import ipaddress
import logging
import socket
from pathlib import Path

import uvicorn

from qg_jax.errors import UserError
from qg_jax.generation.options import Options
from qg_jax.generation.pipeline import Pipeline
from qg_jax.generation.requests import text_request
from qg_jax.server.app import make_app
from qg_jax.server.limits import Limits
from qg_jax.stored.model_folder import BUNDLED, load_model

log = logging.getLogger(__name__)

LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})


def serve(model: Path | None, host: str, port: int, limits: Limits) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. See --port.") from error
    with listener:
        address, port = listener.getsockname()[:2]
        is_local = ipaddress.ip_address(address).is_loopback
        if not is_local:
            log.warning("The server has no login. Anyone who can reach %s can use it", host)
        pipeline = Pipeline(load_model(model or BUNDLED))
        # The first visitor should not wait for the parser to load.
        pipeline.ask_together(
            [text_request("Ida built a kiln in 1972.", None, None, "")], Options()
        )
        app = make_app(pipeline, limits, LOOPBACK_NAMES | {address} if is_local else None)
        shown = f"[{address}]" if ":" in address else address
        log.info("Serving on http://%s:%d/ until Ctrl-C", shown, port)
        # Its own log config would close our handlers, and with them the file of --log_dir.
        uvicorn.Server(uvicorn.Config(app, log_config=None, log_level="warning")).run([listener])
