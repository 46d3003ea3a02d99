"""Serving the API from a background thread, so that the main one keeps the signals."""

import contextlib
import socket
import threading
import time
from collections.abc import Collection, Iterator

import uvicorn

from cltheory_api.app import create_app
from cltheory_service.errors import Unavailable
from cltheory_service.runtime.processes.ports import is_loopback
from cltheory_service.service import SweepService


@contextlib.contextmanager
def serving(
    service: SweepService, listener: socket.socket, hosts: Collection[str] = ()
) -> Iterator[str]:
    """Gives the API's URL, once it answers."""
    host, port = listener.getsockname()[:2]
    app = create_app(service, exposed=not is_loopback(host), hosts=hosts)
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=3)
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
