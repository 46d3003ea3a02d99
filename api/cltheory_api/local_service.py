"""A service inside the calling process. It listens on no port, and starts no other process."""

import asyncio
import atexit
import contextlib
import contextvars
import dataclasses
import functools
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import torch
from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from cltheory_api.access import Reach
from cltheory_api.app import create_app
from cltheory_api.client import Client
from cltheory_api.connection import Connection
from cltheory_api.progress import SweepProgress
from cltheory_api.routes.views import show_status
from cltheory_core.data.arrays import Array
from cltheory_core.data.readers.load import load_dataset
from cltheory_core.data.readers.npz import to_arrays
from cltheory_core.data.readers.options import NO_OPTIONS
from cltheory_core.data.user import Content
from cltheory_core.problems import refusal
from cltheory_core.registry import using
from cltheory_service.catalog.plugin_history import recall_plugins
from cltheory_service.records import LOCAL
from cltheory_service.scheduling.in_process import ThisProcess, as_a_worker_has_torch, work_off
from cltheory_service.service import SweepService
from cltheory_service.settings import read_settings
from cltheory_service.stored_state import open_state
from cltheory_workers.cards import check_cards
from cltheory_workers.node import CACHE


class LocalService:
    """It keeps its home until the process ends. With None, that is a temporary folder."""

    def __init__(self, home: Path | None) -> None:
        cleanup = contextlib.ExitStack()
        atexit.register(cleanup.close)
        home = home or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cltheory-")))
        own = {"home": home, "database_url": None, "storage": None}
        settings = read_settings().model_copy(update=own)
        cards = check_cards(0 if settings.gpus == 0 else 1)
        for fault in cards.faults:
            warnings.warn(fault, stacklevel=2)
        state = cleanup.enter_context(open_state(settings))
        os.environ.setdefault(CACHE, str(state.home.cache))  # As the embedded Ray has it.
        self._gpus = len(cards.usable)
        self._service = SweepService(state, ThisProcess(self._gpus), "", "", "")
        self.client = _LocalClient(_Transport(self._service))

    @contextlib.contextmanager
    def using(self, classes: Sequence[type]) -> Iterator[None]:
        """All else happens within this, where just these classes are parts."""
        with using(classes), as_a_worker_has_torch():
            recall_plugins(self._service.state.home.root)
            yield

    def store(self, name: str, data: Any) -> None:
        if isinstance(data, Mapping):
            data = to_arrays({key: _as_array(values) for key, values in data.items()}, NO_OPTIONS)
            for note in data.notes:
                print(f"{name}: {note}", file=sys.stderr)
        if not isinstance(data, Content | str | os.PathLike):
            fix = "give a path, or arrays by name, such as x_train and x2_train"
            raise refusal(f"datasets.{name}", f"is a {type(data).__name__}", fix)
        content = data if isinstance(data, Content) else load_dataset(data)
        self._service.state.datasets.store(name, content)

    def start(self, spec: bytes) -> str:
        """Gives the sweep's id."""
        checked = self._service.state.check(spec)
        if checked.spec.resources.workers > 1:
            fix = "remove it, which changes no result, or send the spec to a service"
            raise refusal("resources.workers", "cltheory.run trains in this one process", fix)
        cluster = ThisProcess(self._gpus, checked.spec.resources.cpu)
        sweep = dataclasses.replace(self._service, cluster=cluster).start(checked)
        for warning in sweep.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        return sweep.id

    def train(self, sweep_id: str, *, progress: bool) -> None:
        """If anything cuts it short, the sweep is cancelled, and its finished trials are kept."""
        service = self._service
        try:
            with SweepProgress(disable=not progress) as bar:
                for _ in work_off(service, sweep_id):
                    status = show_status(service, sweep_id)
                    bar.show(status.model_copy(update={"waiting": None}))  # It needs no slot.
        except BaseException as error:
            service.cancel(sweep_id)
            if finished := service.progress(sweep_id).counts["finished"]:
                error.add_note(f"The next run can reuse the {finished} trials that had finished.")
            raise


@functools.cache
def local_service(home: Path | None) -> LocalService:
    return LocalService(home)


class _LocalClient(Client):
    def __init__(self, transport: httpx.BaseTransport) -> None:
        self._service = Connection("http://127.0.0.1", None, 0, transport)


class _Transport(httpx.BaseTransport):
    """Calls the routes directly. That takes a thread, since Jupyter's own has a running loop."""

    def __init__(self, service: SweepService) -> None:
        self._service = service

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        with ThreadPoolExecutor(1) as thread:
            answer = self._answer(request)
            return thread.submit(contextvars.copy_context().run, asyncio.run, answer).result()

    @functools.cached_property
    def _app(self) -> FastAPI:
        app = create_app(self._service, Reach())
        app.user_middleware.clear()  # No other process can reach it, so it needs no gate.
        return app

    async def _as_its_owner(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app({**scope, "state": {"caller": LOCAL}}, receive, send)

    async def _answer(self, request: httpx.Request) -> httpx.Response:
        transport: Any = httpx.ASGITransport(self._as_its_owner)
        answer = await transport.handle_async_request(request)
        content = await answer.aread()
        return httpx.Response(answer.status_code, headers=answer.headers, content=content)


def _as_array(values: Any) -> Array:
    """Of a tensor on any device, a DataFrame or nested lists too."""
    if isinstance(values, torch.Tensor):
        return (values.float() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)
