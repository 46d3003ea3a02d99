import math
from typing import Annotated

from fastapi import APIRouter, Path

from cltheory_api.routes.inputs import (
    Cursor,
    OptionalLimit,
    TheService,
    for_admins,
    only,
)
from cltheory_api.schemas import NodeOut, Page, PoolOut, page_of
from cltheory_service.cluster.pools import Pool

router = APIRouter(tags=["health"])

_ADMINS = for_admins("only an admin may add workers; set CLTHEORY_TOKEN to an admin's token")


@router.get("/nodes", dependencies=only("limit", "cursor"))
def list_nodes(
    service: TheService, limit: OptionalLimit = None, cursor: Cursor = None
) -> Page[NodeOut]:
    """The machines that offer to run trials, and why any is refused."""
    shown = [
        NodeOut(**dict(node), memory_bytes=int(node.memory) if node.memory < math.inf else None)
        for node in service.cluster.listed()
    ]
    return page_of(shown, limit, cursor)


@router.put("/pools/{name}", dependencies=[*_ADMINS, *only()])
def offer_pool(
    service: TheService,
    name: Annotated[str, Path(pattern=r"^[\w-]{1,64}$")],
    pool: Pool,
) -> PoolOut:
    """What `cltheory slurm` sends: the jobs that it could start. The offer lasts a minute."""
    return PoolOut(wanted=service.offer(name, pool), head=str(service.ray_head))
