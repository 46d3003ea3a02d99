"""How many requests each route gets, and how long it takes to begin an answer."""

import time
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Timing:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        name, labels = "cltheory_http_request_seconds", ("method", "route", "status")
        self._seconds = Histogram(name, "Until the answer begins.", labels, registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, pending = time.perf_counter(), [True]

        def observe(status: int) -> None:
            """Labels come from short fixed lists, whatever the caller sent."""
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            route = getattr(scope.get("route"), "name", "none")
            self._seconds.labels(method, route, status).observe(time.perf_counter() - began)
            pending.clear()

        async def watched(message: Message) -> None:
            if message["type"] == "http.response.start":
                observe(message["status"])
            await send(message)

        try:
            return await self._app(scope, receive, watched)
        except Exception:
            if pending:
                observe(500)
            raise
