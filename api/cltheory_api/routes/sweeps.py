import logging
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from cltheory_api.routes.inputs import (
    Cursor,
    Document,
    Limit,
    TheCaller,
    TheService,
    document_body,
    only,
)
from cltheory_api.routes.media import download
from cltheory_api.routes.turns import ANSWER, CHANGE
from cltheory_api.routes.views import show_plan, show_sweep
from cltheory_api.schemas import Page, PlanOut, SweepOut, page
from cltheory_service.reports.html import report_file

logger = logging.getLogger(__name__)
router = APIRouter(tags=["sweeps"])

_EXAMPLE = {"name": "first", "parameters": {"temperature": 0.5, "d": [8, 16, 32], "N": 64}}


@router.post(
    "/sweeps",
    status_code=201,
    response_model=None,
    dependencies=[*only("dry_run"), CHANGE],
    responses={
        201: {"model": SweepOut},
        200: {"model": PlanOut, "description": "A dry run's plan"},
    },
    openapi_extra=document_body(_EXAMPLE),
)
def create_sweep(
    service: TheService,
    caller: TheCaller,
    request: Request,
    response: Response,
    spec: Document,
    dry_run: bool = False,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> SweepOut | PlanOut:
    """Submit a spec, as JSON or YAML under any content type. A dry run stores nothing."""
    if dry_run:
        response.status_code = 200
        return show_plan(service.plan(spec))
    sweep = service.submit(spec, idempotency_key, caller.user)
    logger.info("sweep submitted", extra={"sweep_id": sweep.id, "user": caller.user})
    response.headers["Location"] = str(request.url_for("get_sweep", sweep_id=sweep.id))
    return show_sweep(service, request, sweep.id)


@router.get("/sweeps", dependencies=only("limit", "cursor"))
def list_sweeps(
    service: TheService, request: Request, limit: Limit = 100, cursor: Cursor = None
) -> Page[SweepOut]:
    """Newest first."""
    found = service.sweeps(before=int(cursor) if cursor else None, limit=limit + 1)
    return page(
        found, limit, lambda one: show_sweep(service, request, one.id), lambda one: one.number
    )


@router.get("/sweeps/{sweep_id}", dependencies=only())
def get_sweep(service: TheService, request: Request, sweep_id: str) -> SweepOut:
    return show_sweep(service, request, sweep_id)


@router.get("/sweeps/{sweep_id}/report", response_class=Response, dependencies=[*only(), ANSWER])
def get_report(service: TheService, sweep_id: str) -> Response:
    """The sweep's report, as one self-contained HTML file."""
    return download([report_file(service, sweep_id)], sweep_id, "html")
