"""The pages for people. They are no part of the API's contract, but for their addresses."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from cltheory_api.routes.inputs import Cursor, TheCaller, TheService
from cltheory_api.routes.media import shown
from cltheory_api.routes.turns import ANSWER
from cltheory_service.errors import NotFound
from cltheory_service.records import LOCAL
from cltheory_service.reports import html

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)

_PER_PAGE = 50


@router.get("/")
def get_sweeps_page(service: TheService, caller: TheCaller, cursor: Cursor = None) -> str:
    found = service.sweeps(before=int(cursor) if cursor else None, limit=_PER_PAGE + 1)
    older = f"/?cursor={found[_PER_PAGE - 1].number}" if len(found) > _PER_PAGE else None
    here = f"/?cursor={cursor}" if cursor else "/"
    user = None if caller == LOCAL else caller.user
    return html.sweeps_page(service, found[:_PER_PAGE], here=here, older=older, user=user)


@router.get("/sweeps/{sweep_id}", dependencies=[ANSWER])
def get_report_page(service: TheService, sweep_id: str) -> Response:
    try:
        return HTMLResponse(html.report_page(service, sweep_id))
    except NotFound:
        return HTMLResponse(html.error_page(404, f"There is no sweep {sweep_id}."), 404)


@router.get("/sweeps/{sweep_id}/progress")
def get_progress(service: TheService, sweep_id: str) -> str:
    return html.progress_fragment(service, sweep_id)


@router.get("/sweeps/{sweep_id}/figures/{revision}/{key}.{format}", dependencies=[ANSWER])
def get_picture(
    service: TheService, sweep_id: str, revision: int, key: str, format: Literal["png", "svg"]
) -> Response:
    if (picture := service.state.reports.of(sweep_id, revision).pictures.get(key)) is None:
        raise NotFound(f"the report has no figure {key!r}; load its page again")
    return shown(picture.draw(format), format)


@router.get("/live.js")
def get_script() -> Response:
    return Response(html.script(), media_type="text/javascript")
