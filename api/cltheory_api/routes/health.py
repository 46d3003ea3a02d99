from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from cltheory_api.routes.inputs import TheLab
from cltheory_service.health import Readiness, readiness

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def get_health() -> dict[str, str]:
    """Answers as long as the process does."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": Readiness}})
def get_readiness(lab: TheLab, response: Response) -> Readiness:
    """200 if SQL and Ray answer, and 503 if not."""
    state = readiness(lab)
    response.status_code = 200 if state.ready else 503
    return state


@router.get("/", include_in_schema=False)
async def get_root() -> RedirectResponse:
    return RedirectResponse("docs")
