"""The FastAPI application."""

import time
from http import HTTPMethod
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cltheory_api import problems
from cltheory_api.access import Gate, Reach
from cltheory_api.pages import assets, explore, new, sweep, trial
from cltheory_api.routes import (
    answers,
    catalog,
    control,
    datasets,
    events,
    health,
    imports,
    nodes,
    results,
    sign_in,
    sweeps,
    trials,
)
from cltheory_api.routes.turns import Turns
from cltheory_service.runtime.monitoring import Gauges
from cltheory_service.service import SweepService

_TOKEN = HTTPBearer(auto_error=False, scheme_name="token")  # It documents what the gate enforces.


def create_app(service: SweepService, reach: Reach) -> FastAPI:
    app = bare_app()
    app.state.service, app.state.registry = service, CollectorRegistry()
    app.state.tokens, app.state.turns = service.state.tokens, Turns()
    app.state.registry.register(Gauges(service))
    ProcessCollector(registry=app.state.registry)
    app.add_middleware(Gate, service.state.tokens, reach)
    app.add_middleware(Timing, app.state.registry)
    return app


def bare_app() -> FastAPI:
    """The routes alone, which are enough for the OpenAPI document."""
    problem = {"model": problems.ProblemDocument, "description": "As application/problem+json"}
    app = FastAPI(
        title="cltheory",
        summary="Sweeps of contrastive learning, and how their results scale with d and N.",
        version=version("cltheory"),
        docs_url=None,  # FastAPI's own loads its viewer from a CDN.
        redoc_url=None,
        responses={"4XX": problem, "5XX": problem},
    )
    problems.install(app)
    of_sweeps = (sweeps, control, events, trials, results, answers, imports)
    for module in (*of_sweeps, datasets, catalog, nodes):
        app.include_router(module.router, prefix="/v1", dependencies=[Depends(_TOKEN)])
    for module in (health, sign_in):
        app.include_router(module.router)
    for module in (assets, explore, new, sweep, trial):
        app.include_router(module.router, include_in_schema=False)
    return app


class Timing:
    """How many requests each route gets, and how long it takes to begin an answer."""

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
