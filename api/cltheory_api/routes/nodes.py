import math

from fastapi import APIRouter

from cltheory_api.routes.inputs import Cursor, OptionalLimit, TheService, only
from cltheory_api.schemas import NodeOut, Page, page_of

router = APIRouter(tags=["health"])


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
