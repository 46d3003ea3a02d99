"""The FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI

from cltheory_api import problems
from cltheory_api.loopback import LocalCallersOnly
from cltheory_api.routes import answers, catalog, datasets, health, pages, results, sweeps, trials
from cltheory_service.lab import Lab


def create_app(lab: Lab) -> FastAPI:
    app = FastAPI(
        title="cltheory",
        summary="Sweeps of contrastive learning, and how their results scale with d and N.",
        version=version("cltheory"),
        redoc_url=None,
        responses={"4XX": {"model": problems.ProblemDocument}},
    )
    app.state.lab = lab
    app.add_middleware(LocalCallersOnly)
    problems.install(app)
    for module in (sweeps, trials, results, answers, datasets, catalog):
        app.include_router(module.router, prefix="/v1")
    app.include_router(health.router)
    app.include_router(pages.router)
    return app
