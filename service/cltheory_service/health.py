"""Whether the service's dependencies answer."""

from __future__ import annotations

import functools
import os
import ssl
from collections.abc import Callable

import httpx

from cltheory_service.lab import Lab
from cltheory_service.store import outbox


def check_dependencies(lab: Lab) -> dict[str, str]:
    """`ok`, or what went wrong, for `disk`, `sql`, `storage`, `ray` and `mlflow`."""

    def mlflow() -> None:
        """MLflow's own /health stays green without its database, and for a Host that it refuses."""
        user, token = (os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("USERNAME", "TOKEN"))
        httpx.get(
            f"{lab.tracking_url}/api/2.0/mlflow/experiments/search?max_results=1",
            auth=(user, os.environ.get("MLFLOW_TRACKING_PASSWORD", "")) if user else None,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            verify=_trusted(),
            trust_env=False,
        ).raise_for_status()

    return {
        "disk": _outcome(lab.archive.check_room),
        "sql": _outcome(lambda: outbox.backlog(lab.db)),
        "storage": _outcome(lab.archive.storage.ping),
        "ray": _outcome(lab.cluster.nodes),
        "mlflow": _outcome(mlflow),
    }


@functools.cache
def _trusted() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=os.environ.get("MLFLOW_TRACKING_SERVER_CERT_PATH"))


def _outcome(check: Callable[[], object]) -> str:
    try:
        check()
    except Exception as error:
        return str(error) or type(error).__name__
    return "ok"
