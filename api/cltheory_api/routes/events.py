import asyncio
import contextlib
from collections.abc import AsyncIterable

from fastapi import APIRouter, Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from cltheory_api.routes.inputs import TheService, only
from cltheory_api.routes.views import show_status
from cltheory_service.errors import NotFound

router = APIRouter(tags=["sweeps"])

_SECONDS_BETWEEN_LOOKS = 1.0


def _check(service: TheService, sweep_id: str) -> None:
    """Before the stream begins, while a 404 can still be sent."""
    service.sweep(sweep_id)


@router.get(
    "/sweeps/{sweep_id}/events",
    response_class=EventSourceResponse,
    dependencies=[*only(), Depends(_check)],
)
async def get_events(
    service: TheService, request: Request, sweep_id: str
) -> AsyncIterable[ServerSentEvent]:
    """A `progress` event now and at each change, and a last one named `end`.

    Each holds the sweep's state, counts, `progress`, `seconds_left` and `waiting`.
    """
    last = None
    with contextlib.suppress(NotFound):  # It was cancelled and deleted between two looks.
        while await run_in_threadpool(request.state.admitted):
            status = await run_in_threadpool(show_status, service, sweep_id)
            if status != last:
                yield ServerSentEvent(event="end" if status.ended_at else "progress", data=status)
            if status.ended_at:
                return
            last = status
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
