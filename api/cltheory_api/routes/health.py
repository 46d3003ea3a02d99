from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from cltheory_api.routes.inputs import TheService
from cltheory_api.schemas import Readiness
from cltheory_service.runtime.monitoring import check_dependencies

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def get_health() -> dict[str, str]:
    """Answers as long as the process does."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": Readiness}})
def get_readiness(service: TheService, response: Response) -> Readiness:
    """200 if SQL, the storage and a node of Ray are there and the disk has room, and 503 if not."""
    checks = check_dependencies(service)
    state = Readiness(
        ready=all(outcome == "ok" for part, outcome in checks.items() if part != "mlflow"),
        checks=checks,
        mlflow_lag_seconds=service.mlflow_lag() if checks["sql"] == "ok" else None,
    )
    response.status_code = 200 if state.ready else 503
    return state


@router.get("/metrics", response_class=PlainTextResponse)
def get_gauges(request: Request) -> Response:
    """For Prometheus: sweeps and trials by state, slots, MLflow's lag, and requests."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)
