"""How a process that the service started joins Ray, as a driver."""

from __future__ import annotations

import os
from pathlib import Path

import ray
from ray.job_config import JobConfig

from cltheory_service.nodes.census import Census


def join_ray(job_name: str) -> Census | None:
    """Gives the census of a cluster that the service has attached to."""
    ray.init(
        address=os.environ["RAY_ADDRESS"],
        job_config=JobConfig(metadata={"job_name": job_name}),
        # These tell the service's own node from any other on this machine.
        _node_ip_address=os.environ.get("CLTHEORY_DRIVER_IP") or None,
        _temp_dir=os.environ.get("CLTHEORY_DRIVER_TEMP"),
    )
    file = os.environ.get("CLTHEORY_DRIVER_CENSUS")
    return Census(Path(file)) if file else None
