"""The process that lists an attached cluster's nodes, and checks each before it gets a pack.

Its arguments are the service's numerics version and the storage's URI.
"""

import contextlib
import logging
import math
import os
import sys
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cltheory_service.cluster.node_list import join_ray
from cltheory_service.cluster.ray_node import JOB_LABEL
from cltheory_service.cluster.resources import Node
from cltheory_service.runtime.logs import log_to
from cltheory_service.runtime.processes.watchdog import expect_again_within
from cltheory_workers.inspection import inspect_node, inspect_storage
from cltheory_workers.storage import Storage, StorageError, open_storage
from cltheory_workers.storage.base import PROBES

logger = logging.getLogger("cltheory_service.cluster")

_SECONDS_UNTIL_HUNG, _SECONDS_BETWEEN_CHECKS, _SECONDS_TO_ANSWER = 120, 30, 180


@dataclass
class _Case:
    node: Node
    task: Any = None
    probe: str = ""
    since: float = -math.inf
    """When it was last asked, or else judged."""


class Inspector:
    """Each node is checked again and again, since a disk may be mounted or lost at any time."""

    def __init__(self, numerics: int, storage: Storage) -> None:
        self._code, self._storage = (numerics, version("cltheory")), storage
        # Its process ends with it, and so frees what torch took.
        self._thorough = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(inspect_node)
        self._quick = ray.remote(num_cpus=0, max_retries=0)(inspect_storage)
        self._cases: dict[str, _Case] = {}

    def survey(self, live: list[dict[str, Any]], draining: Collection[str]) -> list[Node]:
        workers = {entry["NodeID"]: entry for entry in live if entry["Resources"].get("CPU")}
        for gone in self._cases.keys() - workers.keys():
            logger.warning("node %s has left", self._cases.pop(gone).node.host)
        for name, entry in workers.items():
            place = entry["NodeManagerHostname"], entry["NodeManagerAddress"]
            node = Node.from_ray(name, *place, entry["Resources"])
            node.job = entry["Labels"].get(JOB_LABEL)
            case = self._cases.setdefault(name, _Case(node.judged("checking")))
            if name in draining:
                case.node = node.judged("leaving")
        with contextlib.suppress(StorageError, OSError):  # Our own trouble is not a node's.
            for case in self._cases.values():
                if case.node.state != "leaving":
                    self._advance(case)
        return sorted((case.node for case in self._cases.values()), key=lambda node: node.host)

    def _advance(self, case: _Case) -> None:
        waited = time.monotonic() - case.since
        if case.task is None:
            if waited > _SECONDS_BETWEEN_CHECKS:
                self._ask(case)
        elif ray.wait([case.task], timeout=0)[0] or waited > _SECONDS_TO_ANSWER:
            self._judge(case)

    def _ask(self, case: _Case) -> None:
        self._storage.ping()
        case.probe, case.since = f"{PROBES}/{uuid.uuid4().hex}/question", time.monotonic()
        self._storage.save(case.probe, case.probe.encode())
        known = case.node.state == "ready"
        there = NodeAffinitySchedulingStrategy(case.node.id, soft=False)
        task: Any = (self._quick if known else self._thorough).options(scheduling_strategy=there)
        expected = () if known else (*self._code, case.node.gpu)
        case.task = task.remote(*expected, self._storage.uri, case.probe)

    def _judge(self, case: _Case) -> None:
        task, case.task, case.since = case.task, None, time.monotonic()
        self._storage.ping()
        try:
            refusal = ray.get(task, timeout=1)
        except GetTimeoutError:
            ray.cancel(task, force=True)
            refusal = "its check does not end; a disk that it has mounted may hang"
        except RayError as error:
            refusal = f"it cannot run cltheory ({str(error).strip().splitlines()[-1]})"
        folder = case.probe.rpartition("/")[0]
        if not refusal and "question.answer" not in self._storage.names(folder):
            refusal = "what it writes to the storage does not reach the service"
        self._storage.remove(folder)
        before, case.node = case.node, case.node.judged("refused" if refusal else "ready", refusal)
        if case.node != before:
            level = logging.ERROR if refusal else logging.INFO
            logger.log(
                level, "node %s is %s", before.host, case.node.state, extra={"error": refusal}
            )


def main(numerics: str, storage: str) -> None:
    expect_again_within(_SECONDS_UNTIL_HUNG)
    log_to(Path(os.environ["CLTHEORY_DRIVER_LOG"]))
    census = join_ray("cltheory (checks the nodes)")
    assert census is not None
    inspector = Inspector(int(numerics), open_storage(storage))
    own = ray.get_runtime_context().get_node_id()
    while True:
        expect_again_within(_SECONDS_UNTIL_HUNG)
        live = [entry for entry in ray.nodes() if entry["Alive"]]
        if own not in (entry["NodeID"] for entry in live):
            raise SystemExit("the cluster no longer knows the service's node")
        with contextlib.suppress(OSError):  # A full disk. The census then goes stale.
            census.write(inspector.survey(live, ray._private.state.state.get_draining_nodes()))
        time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
