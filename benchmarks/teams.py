"""Training trials on several processes of this machine, without Ray."""

import os
import socket
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import distributed, multiprocessing

from cltheory_core.config import TrialConfig
from cltheory_core.objectives.base import LOSS
from cltheory_core.training.team import ALONE, Team
from cltheory_core.training.trainer import PackTrainer

Pack = Sequence[TrialConfig]


def trained(pack: Pack, device: torch.device, team: Team = ALONE) -> dict[str, Any]:
    """The losses and weights of its last member, and the seconds that it took."""
    trainer, began = PackTrainer(pack, [], device, team=team), time.perf_counter()
    list(trainer.run())
    member = trainer.members[-1]
    return {
        "losses": [m.value for m in member.measurements if m.metric == LOSS.name],
        "weights": {name: t.cpu() for name, t in member.learner.state_dict().items()},
        "seconds": time.perf_counter() - began,
    }


def trained_together(packs: Sequence[Pack], device_type: str, size: int) -> list[list[Any]]:
    """By process and then by pack: what `trained` gives. Each has its own card."""
    multiprocessing.get_context("forkserver").set_forkserver_preload([__name__])
    with tempfile.TemporaryDirectory() as folder:
        shared = packs, device_type, size, Path(folder)
        multiprocessing.start_processes(_work, shared, size, start_method="forkserver")  # type: ignore[attr-defined,no-untyped-call]
        return [torch.load(Path(folder, f"{rank}.pt")) for rank in range(size)]


def _work(rank: int, packs: Sequence[Pack], device_type: str, size: int, folder: Path) -> None:
    loopback = socket.if_indextoname(1)
    os.environ |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    torch.set_num_threads(1)
    if on_cards := device_type == "cuda":
        torch.cuda.set_device(rank)
    backend, meeting = "nccl" if on_cards else "gloo", (folder / "meeting").as_uri()
    distributed.init_process_group(backend, meeting, rank=rank, world_size=size)
    found = [trained(pack, torch.device(device_type), Team(rank, size)) for pack in packs]
    torch.save(found, folder / f"{rank}.pt")
    distributed.destroy_process_group()
