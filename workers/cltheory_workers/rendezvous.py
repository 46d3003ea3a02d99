"""How a team's workers find each other."""

import datetime
import functools
import os
import time
from collections.abc import Sequence
from typing import Self

import psutil
import ray
import torch
from ray.experimental import internal_kv
from torch import distributed
from torch._C._distributed_c10d import Store

from cltheory_core.training.team import Team

# The others wait while the first analyses. Whether a team has hung is for its driver to say.
_PATIENCE = datetime.timedelta(days=7)
_SECONDS_BETWEEN_LOOKS = 0.02


def join(meeting: str, rank: int, size: int, device: torch.device) -> Team:
    """Once in a process. It listens only on the interface of its node's address in Ray."""
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if own in (one.address for one in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    backend, store = "nccl" if device.type == "cuda" else "gloo", _kept(meeting)
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE
    )
    return Team(rank, size)


class _RayStore(Store):
    """Keys in Ray's own store, behind its token. torch's would open a port, and query the DNS."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def set(self, key: str, value: str | bytes) -> None:
        internal_kv._internal_kv_put(self._prefix + key, value)

    def get(self, key: str) -> bytes:
        self.wait([key])
        value: bytes = internal_kv._internal_kv_get(self._prefix + key)
        return value

    def check(self, keys: Sequence[str]) -> bool:
        return all(internal_kv._internal_kv_exists(self._prefix + key) for key in keys)

    def wait(self, keys: Sequence[str], timeout: object = None) -> None:
        while not self.check(keys):
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def clone(self) -> Self:
        return self


_kept = functools.cache(_RayStore)
"""NCCL reads the store at its first collective, and does not keep the Python object alive."""
