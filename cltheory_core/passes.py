"""How much of a large computation to do in one pass."""

import torch


def per_pass(on_a_cpu: int, device: torch.device) -> int:
    """A CPU is quickest on what fits its cache. A card needs more, or it waits for the host."""
    return on_a_cpu * (8 if device.type == "cuda" else 1)
