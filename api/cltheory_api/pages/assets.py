"""Scripts and styles, and the API's viewer. All come from installed packages."""

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from cltheory_api.pages.rendering import ASSETS, asset_file
from cltheory_api.pages.visit import TheVisit
from cltheory_service.errors import NotFound

router = APIRouter()


@router.get("/static/{name}")
def get_asset(name: str) -> Response:
    if name not in ASSETS:
        raise NotFound(f"there is no file {name!r}")
    return FileResponse(asset_file(name), headers={"Cache-Control": "private, max-age=31536000"})


@router.get("/docs")
def get_viewer(visit: TheVisit) -> Response:
    return visit.page("docs.html")
