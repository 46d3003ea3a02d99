"""The FastAPI application."""

from collections.abc import Collection
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from prometheus_client import CollectorRegistry, ProcessCollector

from cltheory_api import problems
from cltheory_api.access import Gate
from cltheory_api.routes import (
    answers,
    catalog,
    control,
    datasets,
    events,
    health,
    nodes,
    pages,
    results,
    sign_in,
    sweeps,
    trials,
)
from cltheory_api.timing import Timing
from cltheory_service.runtime.monitoring import Gauges
from cltheory_service.service import SweepService

_TOKEN = HTTPBearer(auto_error=False, scheme_name="token")  # It documents what the gate enforces.


def create_app(
    service: SweepService, *, exposed: bool = False, hosts: Collection[str] = ()
) -> FastAPI:
    """`exposed` says that it listens beyond loopback. `hosts` are a proxy's names for it."""
    app = bare_app()
    app.state.service, app.state.registry = service, CollectorRegistry()
    app.state.registry.register(Gauges(service))
    ProcessCollector(registry=app.state.registry)
    app.add_middleware(Gate, service.state.tokens, exposed, hosts)
    app.add_middleware(Timing, app.state.registry)
    return app


def bare_app() -> FastAPI:
    """The routes alone, which are enough for the OpenAPI document."""
    problem = {"model": problems.ProblemDocument, "description": "As application/problem+json"}
    app = FastAPI(
        title="cltheory",
        summary="Sweeps of contrastive learning, and how their results scale with d and N.",
        version=version("cltheory"),
        redoc_url=None,
        responses={"4XX": problem, "5XX": problem},
    )
    problems.install(app)
    for module in (sweeps, control, events, trials, results, answers, datasets, catalog, nodes):
        app.include_router(module.router, prefix="/v1", dependencies=[Depends(_TOKEN)])
    for module in (health, pages, sign_in):
        app.include_router(module.router)
    return app
