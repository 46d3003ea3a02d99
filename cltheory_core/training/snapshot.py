"""All that one trial needs to go on from a step, in any pack."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from cltheory_core.charts import Chart
from cltheory_core.metrics import Measurement
from cltheory_core.notes import Note


class History(BaseModel):
    """What has happened to the trial so far."""

    step: int
    logged_at: int
    analysed_at: int | None
    device: str
    """Its type. Each has a random generator of its own kind."""
    measurements: list[Measurement]
    notes: list[Note]
    charts: dict[str, list[Chart]]
    finished: bool = False
    """If so, it is for a longer trial to go on from."""


@dataclass(frozen=True)
class Snapshot:
    history: History
    tensors: dict[str, dict[str, Tensor]]
    """By owner, then by name."""

    def to_bytes(self) -> bytes:
        """A safetensors file, so that reading it runs no code."""
        flat = {
            f"{owner}/{name}": tensor.detach().to("cpu", copy=True).contiguous()
            for owner, tensors in self.tensors.items()
            for name, tensor in tensors.items()
        }
        text = bytearray(self.history.model_dump_json().encode())
        return safetensors.torch.save(flat | {"history": torch.frombuffer(text, dtype=torch.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        flat = safetensors.torch.load(content)
        history = History.model_validate_json(flat.pop("history").numpy().tobytes())
        tensors: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in flat.items():
            owner, _, name = key.partition("/")
            tensors[owner][name] = tensor
        return cls(history, tensors)
