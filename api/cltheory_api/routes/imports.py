"""Results from elsewhere, and a sweep as one file. Their code waits for its first use."""

import logging
import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from cltheory_api.routes.datasets import FILE_BODY
from cltheory_api.routes.inputs import TheCaller, TheService, check_query, limited_body, only
from cltheory_api.routes.media import download
from cltheory_api.routes.turns import ANSWER, CHANGE
from cltheory_api.routes.views import show_sweep
from cltheory_api.schemas import SweepOut
from cltheory_core.data.readers.zips import ZIP_MAGIC
from cltheory_service.errors import TooLarge
from cltheory_service.imports.options import MOST_BYTES, REPEATABLE, TableOptions

logger = logging.getLogger(__name__)
router = APIRouter(tags=["imports"])


def _check_options(request: Request) -> None:
    check_query(request, TableOptions.model_fields.keys() - REPEATABLE, closed=False)


@router.post(
    "/imports",
    status_code=201,
    openapi_extra={"requestBody": FILE_BODY},
    dependencies=[Depends(_check_options), CHANGE],
)
async def import_results(
    service: TheService,
    caller: TheCaller,
    request: Request,
    response: Response,
    options: Annotated[TableOptions, Query()],
) -> SweepOut:
    """Store a CSV or Parquet table with a row for each run, or a bundle, as a finished sweep.

    Its `warnings` say how it was read. 200 gives the sweep that already holds these results.
    """

    def store(path: Path) -> SweepOut:
        from cltheory_service.imports.importing import import_file

        sweep, new = import_file(service, path, options, caller.user)
        shown = show_sweep(service, request, sweep.id)
        if new:
            logger.info("sweep imported", extra={"sweep_id": sweep.id, "user": caller.user})
        else:
            response.status_code = 200
            shown.warnings.append("These results were imported before, so nothing was added.")
        response.headers["Location"] = str(request.url_for("get_sweep", sweep_id=sweep.id))
        return shown

    service.state.check_room()
    with tempfile.NamedTemporaryFile(dir=service.state.home.cache, suffix=".partial") as file:
        head = b""
        async for chunk in limited_body(request, service.state.datasets.max_bytes, "an import"):
            head = (head + chunk[:4])[:4]
            if file.tell() + len(chunk) > MOST_BYTES and head not in ZIP_MAGIC:
                raise TooLarge(f"a table of results may have at most {MOST_BYTES:,} bytes")
            await run_in_threadpool(file.write, chunk)
        file.flush()
        return await run_in_threadpool(store, Path(file.name))


@router.get(
    "/sweeps/{sweep_id}/bundle", response_class=Response, dependencies=[*only("weights"), ANSWER]
)
def get_bundle(service: TheService, sweep_id: str, weights: bool = False) -> Response:
    """An ended sweep as one file, which `POST /v1/imports` opens in any home."""
    from cltheory_service.imports.packing import bundle

    return download(bundle(service, sweep_id, weights=weights), sweep_id, "zip")
