import socket
import threading

import pytest
import uvicorn

from qg_jax.server.app import make_app
from qg_jax.server.limits import Limits
from qg_jax.server.serve import LOOPBACK_NAMES


@pytest.fixture(scope="package")
def address(generator):
    """Of a real server on loopback, with low limits."""
    limits = Limits(max_bytes=200_000, max_characters=5000, max_queue=4)
    app = make_app(generator._pipeline, limits, LOOPBACK_NAMES)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()
