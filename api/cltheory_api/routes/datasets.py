import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from cltheory_api.routes.inputs import (
    Cursor,
    OptionalLimit,
    TheCaller,
    TheService,
    check_query,
    for_admins,
    limited_body,
    only,
)
from cltheory_api.schemas import DatasetOut, FolderIn, Page, RegistrationOut, page_of
from cltheory_core.data.readers.options import REPEATABLE, ReadingOptions

router = APIRouter(tags=["datasets"])

FILE_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


def _check_options(request: Request) -> None:
    check_query(request, ReadingOptions.model_fields.keys() - REPEATABLE, closed=False)
    ReadingOptions.parse(request.query_params)


_Options = Annotated[ReadingOptions, Query()]
_CHECKED = [Depends(_check_options)]
_ADMINS = for_admins("only an admin may name a folder on the service; upload a zip, or ask one")


@router.put(
    "/datasets/{name}",
    status_code=201,
    openapi_extra={"requestBody": FILE_BODY},
    dependencies=_CHECKED,
)
async def put_dataset(
    service: TheService,
    caller: TheCaller,
    request: Request,
    response: Response,
    name: str,
    options: _Options,
) -> DatasetOut:
    """Upload an .npz, an .npy, a CSV or Parquet table or a zip of images, and then use it as
    `dataset: NAME`. Its `notes` say what was decided. 200 if the name was already in use."""
    datasets = service.state.datasets
    await run_in_threadpool(datasets.check_name, name, caller)
    service.state.check_room()
    with tempfile.NamedTemporaryFile(dir=service.state.home.cache, suffix=".partial") as file:
        async for chunk in limited_body(request, datasets.max_bytes, "a data set"):
            await run_in_threadpool(file.write, chunk)
        file.flush()
        upload, new = await run_in_threadpool(datasets.add, name, Path(file.name), caller, options)
    response.status_code = 201 if new else 200
    return DatasetOut.model_validate(upload)


@router.put("/datasets/{name}/folder", status_code=202, dependencies=[*_ADMINS, *_CHECKED])
def register_folder(
    service: TheService, caller: TheCaller, name: str, folder: FolderIn, options: _Options
) -> RegistrationOut:
    """Start checking a folder of images, which will stream as `dataset: NAME`. For admins."""
    service.state.check_room()
    started = service.state.registrations.start(name, folder.path, options, caller)
    return RegistrationOut.model_validate(started)


@router.get("/datasets/{name}/folder", dependencies=[*_ADMINS, *only()])
def get_registration(service: TheService, name: str) -> RegistrationOut:
    """How far the checking of a folder has come. For admins."""
    return RegistrationOut.model_validate(service.state.registrations.status(name))


@router.delete("/datasets/{name}", status_code=204, dependencies=only())
def delete_dataset(service: TheService, caller: TheCaller, name: str) -> None:
    """Delete an uploaded data set, or forget a registered folder. 409 while a sweep needs it."""
    service.state.datasets.delete(name, caller)


@router.get("/datasets", dependencies=only("limit", "cursor"))
def list_datasets(
    service: TheService, limit: OptionalLimit = None, cursor: Cursor = None
) -> Page[DatasetOut]:
    """The uploaded data sets. The built-in ones are in the catalog."""
    return page_of(
        [DatasetOut.model_validate(u) for u in service.state.datasets.listed()], limit, cursor
    )
