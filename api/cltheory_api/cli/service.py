"""Bringing up the whole service, for `serve` and for `run`."""

import contextlib
import errno
import functools
import gc
import shlex
import socket
import time
from collections.abc import Iterator

from cltheory_api.cli.output import say
from cltheory_api.server import serving
from cltheory_service.errors import Conflict
from cltheory_service.runtime.logs import log_to
from cltheory_service.runtime.processes import ports
from cltheory_service.runtime.processes.environment import write_secret
from cltheory_service.runtime.stack import Stack, running_stack
from cltheory_service.settings import Settings, read_settings
from cltheory_service.stored_state import StoredState, open_state

USUAL_PORT = 8000


def serve_for_ever(port: int | None, host: str) -> None:
    settings = read_settings()
    with open_state(settings) as state, running(state, settings, port, host) as stack:
        say("Ready. Ctrl-C stops everything; unfinished sweeps go on at the next start.")
        while True:
            stack.check()
            time.sleep(0.5)


@contextlib.contextmanager
def running(
    state: StoredState, settings: Settings, port: int | None = None, host: str = ports.LOOPBACK
) -> Iterator[Stack]:
    """The stack and the API, with their addresses printed."""
    if (file := settings.first_token_file) and not state.tokens.ever_made():
        keep = functools.partial(write_secret, file)
        state.tokens.create("admin", "admin", admin=True, keep=keep)
        say(f"The first token, an admin's, is in {file}")
    proxies = settings.allowed_hosts.replace(",", " ").split()
    if (proxies or not ports.is_loopback(host)) and not state.tokens.any_in_use():
        reach = "behind a proxy" if proxies else f"on {host}"
        raise Conflict(
            f"will not listen {reach} without a token, since anybody could then use the service; "
            "make one with `cltheory token create NAME --admin`"
        )
    log_to(state.home.service_log)
    with _listen(port, host) as listener:
        say(_whereabouts(state, settings))
        with (
            running_stack(state, settings) as stack,
            serving(stack.service, listener, proxies) as url,
        ):
            say(f"  API     {url}  (open it in a browser to watch)")
            say(f"  MLflow  {stack.service.mlflow_url}")
            token = settings.ray_token_file if settings.ray_address else state.home.ray_token
            hint = f"  (sign in with the token from: cat {shlex.quote(str(token))})"
            say(f"  Ray     {stack.service.ray_url}{hint if token else ''}")
            gc.freeze()  # Or each full collection searches all of torch, while requests wait.
            yield stack


def _whereabouts(state: StoredState, settings: Settings) -> str:
    ray = f"Joining Ray at {settings.ray_address}" if settings.ray_address else "Starting Ray"
    mlflow = f"using MLflow at {settings.mlflow_url}" if settings.mlflow_url else "starting MLflow"
    kept = ", ".join(filter(None, [str(state.home.root), state.database_server, settings.storage]))
    return f"{ray} and {mlflow}. State is kept in {kept}"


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
