"""Bringing up the whole service, for `serve` and for `run`."""

import contextlib
import errno
import functools
import gc
import shlex
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from cltheory_api.access import Reach
from cltheory_api.app import create_app
from cltheory_api.cli.output import say
from cltheory_api.mlflow_front import presenting
from cltheory_api.server import serving
from cltheory_service.errors import Conflict
from cltheory_service.runtime.logs import log_to
from cltheory_service.runtime.processes import ports
from cltheory_service.runtime.processes.environment import write_secret
from cltheory_service.runtime.stack import Stack, running_stack
from cltheory_service.settings import Settings, read_settings
from cltheory_service.stored_state import StoredState, open_state

USUAL_PORT, _USUAL_MLFLOW_PORT = 8000, 5000
_SECONDS_A_THREAD_KEEPS_PYTHON = 0.0005
"""A light request needs the interpreter a hundred times, and waits so long for a heavy one."""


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
    outside = [one for one in (host, settings.mlflow_bind) if not ports.is_loopback(one)]
    if (proxies or outside) and not state.tokens.any_in_use():
        where = "behind a proxy" if proxies else f"on {outside[0]}"
        raise Conflict(
            f"will not listen {where} without a token, since anybody could then use the service; "
            "make one with `cltheory token create NAME --admin`"
        )
    log_to(state.home.service_log)
    reach = Reach(not ports.is_loopback(host), proxies)

    @contextlib.contextmanager
    def present(mlflow: Path) -> Iterator[str]:
        bind, names = settings.mlflow_bind, ("CLTHEORY_MLFLOW_BIND", "CLTHEORY_MLFLOW_PORT")
        its_reach = Reach(reach.exposed or not ports.is_loopback(bind), proxies)
        with (
            _listen(bind, settings.mlflow_port, _USUAL_MLFLOW_PORT, names) as listener,
            presenting(state.tokens, its_reach, listener, mlflow) as url,
        ):
            yield url

    sys.setswitchinterval(_SECONDS_A_THREAD_KEEPS_PYTHON)
    with _listen(host, port, USUAL_PORT, ("--host", "--port")) as listener:
        say(_whereabouts(state, settings))
        with (
            running_stack(state, settings, present) as stack,
            serving(create_app(stack.service, reach), listener, reach) as url,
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
    other = settings.mlflow_socket or settings.mlflow_url
    mlflow = f"using MLflow at {other}" if other else "starting MLflow"
    kept = ", ".join(filter(None, [str(state.home.root), state.database_server, settings.storage]))
    return f"{ray} and {mlflow}. State is kept in {kept}"


def _listen(host: str, port: int | None, usual: int, options: tuple[str, str]) -> socket.socket:
    """`options` are those that set the host and the port."""
    try:
        return ports.listen_preferring(usual, host) if port is None else ports.listen(port, host)
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            fix = f"give {options[0]} an address of this machine, or 0.0.0.0 for all of them"
            raise Conflict(f"cannot listen on {host} ({error.strerror}); {fix}") from None
        fix = f"choose another, or leave {options[1]} out to get a free one"
        raise Conflict(f"cannot listen on port {port} ({error.strerror}); {fix}") from None
