"""Brings the embedded stack up, and takes it down in order."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cltheory_service.embedded.environment import bypass_proxies_on_loopback
from cltheory_service.embedded.mlflow_server import EmbeddedMlflow, MlflowKeeper
from cltheory_service.embedded.ray_cluster import EmbeddedRay
from cltheory_service.errors import Unavailable
from cltheory_service.lab import Archive, Lab
from cltheory_service.mirror.reports import ReportMirror
from cltheory_service.mirror.worker import Mirror
from cltheory_service.scheduling.allotter import Allotter
from cltheory_service.scheduling.planner import Planner
from cltheory_service.scheduling.supervisor import Supervisor
from cltheory_service.settings import Settings

_LONGEST_TEMP_ROOT = 12  # Ray's socket paths must stay under 108 bytes.


@dataclass(frozen=True)
class Stack:
    lab: Lab
    mirror: Mirror
    ray: EmbeddedRay

    def check(self) -> None:
        """Raises `Unavailable` if Ray has died. Losing MLflow only delays the mirror."""
        if not (process := self.ray.process).alive:
            raise Unavailable(f"Ray has stopped. {process.log} ends:\n{process.last_words()}")


@contextlib.contextmanager
def embedded_stack(archive: Archive, settings: Settings) -> Iterator[Stack]:
    """Ray, MLflow, the scheduler and the mirrors. Unfinished sweeps go on."""
    bypass_proxies_on_loopback()
    root = tempfile.gettempdir()
    with contextlib.ExitStack() as cleanup:
        folder = tempfile.TemporaryDirectory(
            prefix="clt-", dir=root if len(root) <= _LONGEST_TEMP_ROOT else "/tmp"
        )
        scratch = Path(cleanup.enter_context(folder))
        mlflow = EmbeddedMlflow(archive.home, scratch)
        cleanup.callback(mlflow.stop)
        ray = EmbeddedRay(archive.home, scratch, settings)
        cleanup.callback(ray.stop)
        ray.wait()
        mlflow.wait()
        lab = Lab(archive, ray.cluster, ray.url, mlflow.url)
        mirror = Mirror(lab)
        for task in (
            MlflowKeeper(mlflow),
            ReportMirror(lab),
            mirror,
            Planner(lab),
            Allotter(lab, settings.max_active_sweeps),
            Supervisor(archive, ray.launch_driver),
        ):
            task.start()
            cleanup.callback(task.stop)
        yield Stack(lab, mirror, ray)
