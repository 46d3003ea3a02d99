import tempfile
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from cltheory_api.routes.inputs import Cursor, OptionalLimit, TheCaller, TheLab, limited_body
from cltheory_api.schemas import DatasetOut, Page, page_of

router = APIRouter(tags=["datasets"])

_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


@router.put("/datasets/{name}", status_code=201, openapi_extra={"requestBody": _BODY})
async def put_dataset(
    lab: TheLab, caller: TheCaller, request: Request, response: Response, name: str
) -> DatasetOut:
    """Upload an .npz, and then use it as `dataset: NAME`. 200 if the name was already in use."""
    datasets = lab.archive.datasets
    await run_in_threadpool(datasets.check_name, name, caller)
    lab.archive.check_room()
    with tempfile.NamedTemporaryFile(dir=lab.archive.home.cache, suffix=".partial") as file:
        async for chunk in limited_body(request, datasets.max_bytes, "a data set"):
            await run_in_threadpool(file.write, chunk)
        file.flush()
        upload, new = await run_in_threadpool(datasets.add, name, Path(file.name), caller)
    response.status_code = 201 if new else 200
    return DatasetOut.model_validate(upload)


@router.get("/datasets")
def list_datasets(
    lab: TheLab, limit: OptionalLimit = None, cursor: Cursor = None
) -> Page[DatasetOut]:
    """The uploaded data sets. The built-in ones are in the catalog."""
    return page_of(
        [DatasetOut.model_validate(u) for u in lab.archive.datasets.listed()], limit, cursor
    )
