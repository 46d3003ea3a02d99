"""Serving an application from a background thread, so that the main one keeps the signals."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator

import uvicorn
from fastapi import FastAPI

from cltheory_api.access import Reach
from cltheory_service.errors import Unavailable


@contextlib.contextmanager
def serving(app: FastAPI, listener: socket.socket, reach: Reach) -> Iterator[str]:
    """Gives its URL, once it answers."""
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=3,
        proxy_headers=not reach.is_local,  # With them, a caller could name another's connection.
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise Unavailable("the API did not start; see logs/service.log in the home")
            time.sleep(0.02)
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        thread.join()
