from fastapi import APIRouter, Response

from cltheory_api.routes.inputs import TheLab
from cltheory_api.schemas import Readiness
from cltheory_service.health import check_dependencies

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def get_health() -> dict[str, str]:
    """Answers as long as the process does."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": Readiness}})
def get_readiness(lab: TheLab, response: Response) -> Readiness:
    """200 if SQL and Ray answer, and 503 if not."""
    checks = check_dependencies(lab)
    state = Readiness(ready=checks["sql"] == checks["ray"] == "ok", checks=checks)
    response.status_code = 200 if state.ready else 503
    return state
