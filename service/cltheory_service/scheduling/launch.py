"""Starting a sweep's driver, on whichever Ray the service has."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from cltheory_service.archive import Archive
from cltheory_service.processes.child import Child
from cltheory_service.processes.environment import s3_credentials, starting_with
from cltheory_service.settings import Settings
from cltheory_service.store.records import Lease


class DriverHost(Protocol):
    def launch(self, *arguments: str, env: Mapping[str, str], log: Path) -> Child:
        """A module that can join Ray as a driver. Raises `Unavailable` while Ray is down."""


def launch_driver(archive: Archive, settings: Settings, ray: DriverHost, lease: Lease) -> Child:
    """The driver alone gets the database's credentials, and Ray passes on none of its variables."""
    env = {
        "CLTHEORY_DRIVER_DATABASE": archive.db.url,
        "CLTHEORY_DRIVER_STORAGE": archive.storage.uri,
        "CLTHEORY_DRIVER_LOG": str(archive.home.service_log),
        "CLTHEORY_CHECKPOINT_SECONDS": str(settings.checkpoint_seconds),
    }
    if archive.db.is_server:  # libpq also reads files in the user's own HOME.
        env |= starting_with("PG") | {"HOME": str(Path.home())}
    if not archive.storage.folder:
        env |= s3_credentials()
    return ray.launch(
        "cltheory_service.scheduling.driver",
        *(lease.sweep_id, str(lease.epoch)),
        env=env,
        log=archive.home.logs / f"driver-{lease.sweep_id}.log",
    )
