"""Bringing up the whole service, for `serve` and for `run`."""

import contextlib
import functools
import gc
import logging
import os
import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from cltheory_api.access import Reach
from cltheory_api.app import create_app
from cltheory_api.cli.listening import api_endpoint, check_exposure, mlflow_endpoint, proxies_of
from cltheory_api.cli.output import say
from cltheory_api.mlflow_front import presenting
from cltheory_api.server import serving
from cltheory_service.runtime.logs import log_to
from cltheory_service.runtime.processes import ports
from cltheory_service.runtime.processes.environment import write_secret
from cltheory_service.runtime.stack import Stack, running_stack
from cltheory_service.settings import Settings, read_settings
from cltheory_service.stored_state import StoredState, open_state
from cltheory_workers.cards import VISIBLE, check_cards

logger = logging.getLogger(__name__)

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
    check_exposure(settings, host, has_token=state.tokens.any_in_use())
    log_to(state.home.service_log)
    settings, proxies = keep_to_usable_cards(settings), proxies_of(settings)
    reach = Reach(not ports.is_loopback(host), proxies)

    @contextlib.contextmanager
    def present(mlflow: Path) -> Iterator[str]:
        its_reach = Reach(reach.exposed or not ports.is_loopback(settings.mlflow_bind), proxies)
        with (
            mlflow_endpoint(settings).listen() as listener,
            presenting(state.tokens, its_reach, listener, mlflow) as url,
        ):
            yield url

    sys.setswitchinterval(_SECONDS_A_THREAD_KEEPS_PYTHON)
    with api_endpoint(host, port).listen() as listener:
        say(_whereabouts(state, settings))
        with (
            running_stack(state, settings, present) as stack,
            serving(create_app(stack.service, reach), listener, reach) as url,
        ):
            say(f"  API     {url}  (open it in a browser to watch)")
            say(f"  MLflow  {stack.service.mlflow_url}")
            token = settings.ray_token_file if settings.ray_address else state.home.ray_token
            if settings.ray_head and not settings.ray_token:
                token = token or state.home.ray_token
            hint = f"  (sign in with the token from: cat {shlex.quote(str(token))})"
            say(f"  Ray     {stack.service.ray_url}{hint if token else ''}")
            gc.freeze()  # Or each full collection searches all of torch, while requests wait.
            yield stack


def keep_to_usable_cards(settings: Settings) -> Settings:
    """Hides from the embedded Ray each card on which every trial would fail, and says why."""
    if settings.ray_address or not (cards := check_cards(settings.gpus)).faults:
        return settings
    usable = ",".join(card.id for card in cards.usable)
    for fault in cards.faults:
        logger.warning("a GPU is left out", extra={"error": fault})
        say(f"warning: {fault}", style="yellow")
    say(f"Of the GPUs, trials will use only {usable}." if usable else "Trials will use the CPUs.")
    os.environ[VISIBLE] = usable
    return settings.model_copy(update={"gpus": len(cards.usable)})


def _whereabouts(state: StoredState, settings: Settings) -> str:
    ray = f"Joining Ray at {settings.ray_address}" if settings.ray_address else "Starting Ray"
    ray = f"Starting Ray's head at {settings.ray_head}" if settings.ray_head else ray
    other = settings.mlflow_socket or settings.mlflow_url
    mlflow = f"using MLflow at {other}" if other else "starting MLflow"
    kept = ", ".join(filter(None, [str(state.home.root), state.database_server, settings.storage]))
    return f"{ray} and {mlflow}. State is kept in {kept}"
