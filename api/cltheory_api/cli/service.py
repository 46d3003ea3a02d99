"""Bringing up the whole service, for `serve` and for `run`."""

from __future__ import annotations

import contextlib
import logging
import shlex
import socket
import time
from collections.abc import Iterator

from pydantic import ValidationError

from cltheory_api.cli.output import say
from cltheory_api.server import serving
from cltheory_core.problems import InvalidInput, rejected_value
from cltheory_service.embedded import ports
from cltheory_service.embedded.stack import Stack, embedded_stack
from cltheory_service.errors import Conflict
from cltheory_service.lab import Archive, open_archive
from cltheory_service.settings import Settings

USUAL_PORT = 8000


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = (rejected_value(f"CLTHEORY_{e['loc'][0]}".upper(), e) for e in error.errors())
        raise InvalidInput(*problems) from None


def serve_for_ever(port: int | None) -> None:
    settings = read_settings()
    with open_archive(settings) as archive, running(archive, settings, port) as stack:
        say("Ready. Ctrl-C stops everything; unfinished sweeps go on at the next start.")
        while True:
            stack.check()
            time.sleep(0.5)


@contextlib.contextmanager
def running(archive: Archive, settings: Settings, port: int | None = None) -> Iterator[Stack]:
    """The stack and the API, with their addresses printed."""
    logging.basicConfig(
        filename=archive.home.logs / "service.log",
        format="%(asctime)s %(levelname)s %(name)s: %(message)s",
    )
    with _listen(port) as listener:
        say(f"Starting Ray and MLflow. State is kept in {archive.home.root}")
        with embedded_stack(archive, settings) as stack, serving(stack.lab, listener) as url:
            token = shlex.quote(str(archive.home.ray_token))
            say(f"  API     {url}  (open it in a browser to watch)")
            say(f"  MLflow  {stack.lab.mlflow_url}")
            say(f"  Ray     {stack.lab.ray_url}  (sign in with the token from: cat {token})")
            yield stack


def _listen(port: int | None) -> socket.socket:
    try:
        return ports.listen_preferring(USUAL_PORT) if port is None else ports.listen(port)
    except OSError as error:
        fix = "choose another, or leave --port out to get a free one"
        raise Conflict(f"cannot listen on port {port} ({error.strerror}); {fix}") from None
