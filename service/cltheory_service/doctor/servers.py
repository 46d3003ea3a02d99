"""Whether the Ray cluster and the MLflow server that the settings name can be reached."""

import httpx

from cltheory_service.cluster.attached import check_can_lead
from cltheory_service.cluster.ray_node import check_reachable, ray_token
from cltheory_service.doctor.findings import Caution
from cltheory_service.errors import Unavailable
from cltheory_service.runtime.monitoring import ask_mlflow
from cltheory_service.runtime.stack import check_storage_is_shared
from cltheory_service.settings import Address, Settings

_UNMIRRORED = "so sweeps would run and not be mirrored; start MLflow, or correct"


def check_ray(settings: Settings, *, in_use: bool) -> str:
    if not settings.ray_address:
        return "embedded, on free ports"
    check_storage_is_shared(settings)
    ray_token(settings)
    if settings.ray_head and not in_use:
        check_can_lead(Address.parse(settings.ray_head))
        return f"the service starts a head at {settings.ray_head}"
    try:
        check_reachable(Address.parse(settings.ray_address))
    except Unavailable as error:
        fix = "start it with `cltheory node head`, or correct CLTHEORY_RAY_ADDRESS"
        raise Unavailable(f"{error}; {fix}") from error
    return f"the head's port is open at {settings.ray_address}"


def check_mlflow(settings: Settings) -> str:
    if socket := settings.mlflow_socket:
        if not socket.is_socket():
            raise Caution(f"there is no socket {socket}, {_UNMIRRORED} CLTHEORY_MLFLOW_SOCKET")
        return f"its socket is {socket}"
    if not (url := settings.mlflow_url):
        return "embedded"
    try:
        ask_mlflow(url)
    except httpx.HTTPError as error:
        cause = str(error).partition("\n")[0]
        fix = "CLTHEORY_MLFLOW_URL and the MLFLOW_TRACKING_ variables"
        raise Caution(f"cannot use {url} ({cause}), {_UNMIRRORED} {fix}") from error
    return f"{url} answers"
