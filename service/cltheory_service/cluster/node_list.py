"""How a process joins Ray, and the file in which the inspector lists the cluster's nodes."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

import ray
from pydantic import TypeAdapter
from ray.job_config import JobConfig

from cltheory_service.cluster.resources import Cluster, Node, NodeState
from cltheory_service.errors import Unavailable

CENSUS = "nodes.json"
_NODES = TypeAdapter(list[Node])
_SECONDS_UNTIL_STALE = 30


class Census(Cluster):
    def __init__(self, file: Path, head: str = "") -> None:
        self.file, self._head = file, head

    def listed(self) -> list[Node]:
        with contextlib.suppress(OSError, ValueError):
            if time.time() < self.file.stat().st_mtime + _SECONDS_UNTIL_STALE:
                return _NODES.validate_json(self.file.read_bytes())
        raise Unavailable(f"Ray does not answer at {self._head}; the service keeps trying")

    def ids(self, state: NodeState) -> list[str]:
        try:
            return sorted(node.id for node in self.listed() if node.state == state)
        except Unavailable:
            return []

    def write(self, nodes: Sequence[Node]) -> None:
        partial = self.file.with_suffix(".partial")
        partial.write_bytes(_NODES.dump_json([*nodes], exclude_defaults=True))
        partial.replace(self.file)

    def clear(self) -> None:
        self.file.unlink(missing_ok=True)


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
