"""Whether the service's dependencies answer."""

from __future__ import annotations

from collections.abc import Callable

import httpx

from cltheory_service.lab import Lab
from cltheory_service.store import outbox


def check_dependencies(lab: Lab) -> dict[str, str]:
    """`ok`, or what went wrong, for `disk`, `sql`, `ray` and `mlflow`."""

    def mlflow() -> None:
        httpx.get(f"{lab.mlflow_url}/health", trust_env=False).raise_for_status()

    return {
        "disk": _outcome(lab.archive.check_room),
        "sql": _outcome(lambda: outbox.backlog(lab.db)),
        "ray": _outcome(lab.cluster.nodes),
        "mlflow": _outcome(mlflow),
    }


def _outcome(check: Callable[[], object]) -> str:
    try:
        check()
    except Exception as error:
        return str(error) or type(error).__name__
    return "ok"
