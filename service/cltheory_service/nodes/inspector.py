"""The process that lists an attached cluster's nodes, and checks each before it gets a pack.

Its arguments are the service's numerics version and the storage's URI.
"""

from __future__ import annotations

import contextlib
import logging
import math
import os
import sys
import time
import uuid
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cltheory_service.cluster import Node
from cltheory_service.logs import log_to
from cltheory_service.nodes.connection import join_ray
from cltheory_service.processes.watchdog import expect_again_within
from cltheory_workers.inspection import inspect_node
from cltheory_workers.storage import Storage, StorageError, open_storage
from cltheory_workers.storage.base import PROBES

logger = logging.getLogger("cltheory_service.nodes")

_SECONDS_UNTIL_HUNG, _SECONDS_TO_RETRY = 120, 30


@dataclass
class _Case:
    node: Node
    task: Any = None
    probe: str = ""
    judged_at: float = -math.inf


class Inspector:
    """A refused node is checked again and again, since mounting a disk may mend it."""

    def __init__(self, numerics: int, storage: Storage) -> None:
        self._expected, self._storage = (numerics, version("cltheory"), storage.uri), storage
        self._remote = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(inspect_node)
        self._cases: dict[str, _Case] = {}

    def survey(self, live: list[dict[str, Any]]) -> list[Node]:
        workers = {entry["NodeID"]: entry for entry in live if entry["Resources"].get("CPU")}
        for gone in self._cases.keys() - workers.keys():
            logger.warning("node %s has left", self._cases.pop(gone).node.host)
        for name, entry in workers.items():
            place = entry["NodeManagerHostname"], entry["NodeManagerAddress"]
            node = Node.from_ray(name, *place, entry["Resources"])
            case = self._cases.setdefault(name, _Case(node.judged("checking")))
            with contextlib.suppress(StorageError, OSError):  # Our own trouble is not the node's.
                self._advance(case)
        return sorted((case.node for case in self._cases.values()), key=lambda node: node.host)

    def _advance(self, case: _Case) -> None:
        if case.task is not None:
            if ray.wait([case.task], timeout=0)[0]:
                self._storage.ping()
                self._judge(case)
        elif case.node.state != "ready" and time.monotonic() > case.judged_at + _SECONDS_TO_RETRY:
            self._storage.ping()
            case.probe = f"{PROBES}/{uuid.uuid4().hex}/question"
            self._storage.save(case.probe, case.probe.encode())
            there = NodeAffinitySchedulingStrategy(case.node.id, soft=False)
            task = self._remote.options(scheduling_strategy=there)
            case.task = task.remote(*self._expected, case.probe)

    def _judge(self, case: _Case) -> None:
        task, case.task, case.judged_at = case.task, None, time.monotonic()
        try:
            refusal = ray.get(task)
        except RayError as error:
            refusal = f"it cannot run cltheory ({str(error).strip().splitlines()[-1]})"
        folder = case.probe.rpartition("/")[0]
        if not refusal and "question.answer" not in self._storage.names(folder):
            refusal = "what it writes to the storage does not reach the service"
        self._storage.remove(folder)
        if not refusal:
            logger.info("node %s is ready", case.node.host)
        elif refusal != case.node.refusal:
            logger.error("node %s is refused", case.node.host, extra={"error": refusal})
        case.node = case.node.judged("refused" if refusal else "ready", refusal)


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
            census.write(inspector.survey(live))
        time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
