"""What several routes take from a request."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Query, Request

from cltheory_service.errors import TooLarge
from cltheory_service.lab import Lab

MAX_NUMBER = (1 << 31) - 1


def _lab(request: Request) -> Lab:
    lab: Lab = request.app.state.lab
    return lab


TheLab = Annotated[Lab, Depends(_lab)]
Limit = Annotated[int, Query(ge=1, le=10_000, description="Most items on a page.")]
Cursor = Annotated[int | None, Query(ge=0, le=MAX_NUMBER, description="A page's `next`.")]


async def limited_body(request: Request, limit: int, what: str) -> AsyncIterator[bytes]:
    """The body's chunks. Refuses as soon as it is known to be too large."""
    refusal = TooLarge(f"{what} may have at most {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise refusal
        yield chunk
