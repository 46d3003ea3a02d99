"""Heavy requests take turns. They wait without a thread, so light ones always find one."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Hashable
from typing import Annotated
from weakref import WeakValueDictionary

from fastapi import Depends, Request

from cltheory_api.routes.inputs import TheCaller, TheService
from cltheory_service.errors import Unavailable
from cltheory_service.records import LARGE

_OF_REPORTS = ("get_report", "get_report_page", "get_tab", "list_trials", "get_figures")
"""The routes that read a bounded number of trials, and so must not wait for those that read all."""


class _Lane:
    """So many at once, and so many of one kind. Kinds therefore alternate."""

    def __init__(self, in_all: int, of_a_kind: int) -> None:
        self._all, self._of_a_kind = asyncio.Semaphore(in_all), of_a_kind
        self._kinds = WeakValueDictionary[Hashable, asyncio.Semaphore]()

    @contextlib.asynccontextmanager
    async def turn(self, kind: Hashable) -> AsyncIterator[None]:
        async with self._kinds.setdefault(kind, asyncio.Semaphore(self._of_a_kind)), self._all:
            yield


class Turns:
    """Together they take at most 22 of the server's 40 threads."""

    def __init__(self) -> None:
        self.small, self.changes = _Lane(8, 3), _Lane(10, 4)
        self.large_queries, self.large_reports = _Lane(2, 1), _Lane(2, 1)


def subject(request: Request) -> tuple[str, ...]:
    """The sweeps that it is about."""
    given = request.path_params
    own = given.get("sweep_id") or given.get("trial_id", "").partition("-")[0]
    return (own,) if own else tuple(request.query_params.getlist("sweep"))


def _size(service: TheService, request: Request) -> int:
    return service.count_trials(subject(request))


@contextlib.asynccontextmanager
async def turn_to_answer(request: Request, trials: int) -> AsyncIterator[None]:
    turns: Turns = request.app.state.turns
    is_query = request.scope["route"].name not in _OF_REPORTS
    large = turns.large_queries if is_query else turns.large_reports
    async with (large if trials > LARGE else turns.small).turn(subject(request)):
        # Asking would swallow a body that has yet to be read.
        if request.method == "GET" and await request.is_disconnected():
            raise Unavailable("the request was given up while it waited for its turn")
        yield


async def _answer(request: Request, trials: Annotated[int, Depends(_size)]) -> AsyncIterator[None]:
    async with turn_to_answer(request, trials):
        yield


async def _change(request: Request, caller: TheCaller) -> AsyncIterator[None]:
    async with request.app.state.turns.changes.turn(subject(request) or caller.user):
        yield


ANSWER = Depends(_answer, scope="function")
"""For a route that reads all trials of the sweeps that it names, or without any, of all sweeps."""
CHANGE = Depends(_change, scope="function")
"""For a route that may plan or write very many trials."""
