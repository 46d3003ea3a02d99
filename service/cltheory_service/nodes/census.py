"""The file in which the inspector lists the cluster's nodes, for the service and its drivers."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from cltheory_service.cluster import Cluster, Node
from cltheory_service.errors import Unavailable

_NODES = TypeAdapter(list[Node])
_SECONDS_UNTIL_STALE = 30


class Census(Cluster):
    def __init__(self, file: Path, head: str = "") -> None:
        self.file, self._head = file, head

    def listed(self) -> list[Node]:
        with contextlib.suppress(FileNotFoundError):
            if time.time() < self.file.stat().st_mtime + _SECONDS_UNTIL_STALE:
                return _NODES.validate_json(self.file.read_bytes())
        raise Unavailable(f"Ray does not answer at {self._head}; the service keeps trying")

    def admitted(self) -> list[str]:
        """The ids of the nodes on which a pack may start."""
        try:
            return sorted(node.id for node in self.nodes())
        except Unavailable:
            return []

    def write(self, nodes: Sequence[Node]) -> None:
        partial = self.file.with_suffix(".partial")
        partial.write_bytes(_NODES.dump_json([*nodes], exclude_defaults=True))
        partial.replace(self.file)

    def clear(self) -> None:
        self.file.unlink(missing_ok=True)
