"""Brings up what the service needs, embedded or attached to, and takes it down in order."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from cltheory_service.cluster.attached import AttachedRay, DistantRay
from cltheory_service.cluster.embedded import EmbeddedRay
from cltheory_service.cluster.jobs import latest_job
from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.mirror.reports import ReportMirror
from cltheory_service.mirror.worker import Mirror
from cltheory_service.runtime.mlflow_server import EmbeddedMlflow
from cltheory_service.runtime.periodic import Keeper
from cltheory_service.runtime.processes.environment import bypass_proxies, scratch_folder
from cltheory_service.scheduling.fair_share import FairShare
from cltheory_service.scheduling.planner import Planner
from cltheory_service.scheduling.supervisor import Supervisor, launch_driver
from cltheory_service.service import SweepService
from cltheory_service.settings import Settings
from cltheory_service.stored_state import StoredState
from cltheory_workers.startup import FOR_THE_META_DEVICE


@dataclass(frozen=True)
class Stack:
    service: SweepService
    mirror: Mirror

    def check(self) -> None:
        """Raises if another service has taken the database.

        All else is an outage, which the service waits out.
        """
        with contextlib.suppress(Unavailable):
            self.service.state.lock.hold()


def check_storage_is_shared(settings: Settings) -> None:
    if settings.drivers_home and not settings.ray_address:
        raise Conflict("CLTHEORY_DRIVERS_HOME needs CLTHEORY_RAY_ADDRESS; set both, or neither")
    if settings.ray_address and not settings.storage:
        raise Conflict(
            "the nodes of a Ray cluster need storage that they share with the service; "
            "set CLTHEORY_STORAGE to a shared folder, or to s3://BUCKET/PREFIX"
        )


@contextlib.contextmanager
def running_stack(
    state: StoredState, settings: Settings, present: Callable[[Path], AbstractContextManager[str]]
) -> Iterator[Stack]:
    """Ray, MLflow, the scheduler and the mirrors. Unfinished sweeps go on.

    `present` gives a URL to an MLflow that listens on a Unix socket.
    """
    check_storage_is_shared(settings)
    with contextlib.ExitStack() as cleanup:
        keepers: list[Keeper] = []
        mlflow, socket = None, settings.mlflow_socket
        if not (settings.mlflow_url or socket):
            mlflow = EmbeddedMlflow(state.home, Path(cleanup.enter_context(scratch_folder())))
            cleanup.callback(mlflow.stop)
            keepers.append(Keeper("MLflow", mlflow.revive))
            socket = mlflow.socket
        tracking = cleanup.enter_context(present(socket)) if socket else str(settings.mlflow_url)
        bypass_proxies(urlsplit(tracking).hostname)
        scratch = Path(cleanup.enter_context(scratch_folder()))
        ray: AttachedRay | DistantRay | EmbeddedRay
        supervisors = []
        if settings.drivers_home:
            ray = DistantRay(settings, settings.drivers_home)
        else:
            kind = AttachedRay if settings.ray_address else EmbeddedRay
            ray = kind(state.home, scratch, settings)
            cleanup.callback(ray.stop)
            launch = functools.partial(launch_driver, state, settings, ray)
            supervisors.append(Supervisor(state, launch))
        importlib.import_module(FOR_THE_META_DEVICE)  # Meanwhile, and not in the first POST.
        ray.wait()
        if isinstance(ray, EmbeddedRay):
            keepers.append(Keeper("Ray", ray.revive))
        if mlflow:
            mlflow.wait()
        pages = settings.ray_public_url or ray.url, settings.mlflow_public_url or tracking
        service = SweepService(
            state,
            ray.cluster,
            *pages,
            tracking,
            lambda one: latest_job(ray.url, ray.token, one),
            settings.ray_address,
        )
        mirror = Mirror(
            service, sole=socket is not None, folder=state.home.mlflow if mlflow else None
        )
        for task in (
            *keepers,
            ReportMirror(service),
            mirror,
            Planner(service),
            FairShare(service, settings.max_active_sweeps),
            *supervisors,
        ):
            task.start()
            cleanup.callback(task.stop)
        yield Stack(service, mirror)
