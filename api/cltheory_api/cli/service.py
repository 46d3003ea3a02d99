"""Bringing up the whole service, for `serve` and for `run`."""

from __future__ import annotations

import contextlib
import errno
import shlex
import socket
import time
from collections.abc import Iterator

from cltheory_api.cli.output import say
from cltheory_api.server import serving
from cltheory_service.embedded import ports
from cltheory_service.embedded.stack import Stack, embedded_stack
from cltheory_service.errors import Conflict
from cltheory_service.lab import Archive, open_archive
from cltheory_service.logs import log_to
from cltheory_service.settings import Settings, read_settings
from cltheory_service.store import tokens

USUAL_PORT = 8000


def serve_for_ever(port: int | None, host: str) -> None:
    settings = read_settings()
    with open_archive(settings) as archive, running(archive, settings, port, host) as stack:
        say("Ready. Ctrl-C stops everything; unfinished sweeps go on at the next start.")
        while True:
            stack.check()
            time.sleep(0.5)


@contextlib.contextmanager
def running(
    archive: Archive, settings: Settings, port: int | None = None, host: str = ports.LOOPBACK
) -> Iterator[Stack]:
    """The stack and the API, with their addresses printed."""
    proxies = settings.allowed_hosts.replace(",", " ").split()
    if (proxies or not ports.is_loopback(host)) and not tokens.any_in_use(archive.db):
        reach = "behind a proxy" if proxies else f"on {host}"
        raise Conflict(
            f"will not listen {reach} without a token, since anybody could then use the service; "
            "make one with `cltheory token create NAME --admin`"
        )
    log_to(archive.home.service_log)
    with _listen(port, host) as listener:
        say(f"Starting Ray and MLflow. State is kept in {archive.home.root}")
        with (
            embedded_stack(archive, settings) as stack,
            serving(stack.lab, listener, proxies) as url,
        ):
            token = shlex.quote(str(archive.home.ray_token))
            say(f"  API     {url}  (open it in a browser to watch)")
            say(f"  MLflow  {stack.lab.mlflow_url}")
            say(f"  Ray     {stack.lab.ray_url}  (sign in with the token from: cat {token})")
            yield stack


def _listen(port: int | None, host: str) -> socket.socket:
    try:
        return (
            ports.listen_preferring(USUAL_PORT, host) if port is None else ports.listen(port, host)
        )
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            fix = "give --host an address of this machine, or 0.0.0.0 for all of them"
            raise Conflict(f"cannot listen on {host} ({error.strerror}); {fix}") from None
        fix = "choose another, or leave --port out to get a free one"
        raise Conflict(f"cannot listen on port {port} ({error.strerror}); {fix}") from None
