"""A backbone that nothing changes."""

from typing import Any, Self

import torch
from torch import Tensor, nn

_PIXELS_PER_PASS = {"cpu": 1 << 19, "cuda": 1 << 23}


class Frozen(nn.Module):
    """Layers without gradients that stay in evaluation mode, so each image is on its own.

    `side` is that of the images within them. Unless `stored`, the layers stay out of a state
    dict, and loading one leaves them as they are.
    """

    def __init__(self, layers: nn.Module, side: int, *, stored: bool) -> None:
        super().__init__()
        self.layers, self._side = layers.requires_grad_(False).eval(), side
        if not stored:
            nn.Module.register_state_dict_post_hook(self, _leave_out)
            nn.Module.register_load_state_dict_pre_hook(self, _fill_in)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self

    def forward(self, x: Tensor) -> Tensor:
        """A few at a time: a batch that is sized for small images is enlarged here."""
        pixels = _PIXELS_PER_PASS.get(x.device.type, _PIXELS_PER_PASS["cpu"])
        return torch.cat([self.layers(few) for few in x.split(max(1, pixels // self._side**2))])


def _leave_out(_: Frozen, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    for name in [name for name in state if name.startswith(f"{prefix}layers.")]:
        del state[name]


def _fill_in(frozen: Frozen, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state.update(frozen.layers.state_dict(prefix=f"{prefix}layers."))


class Outline(nn.Module):
    """What sizing a trial needs of a frozen backbone: its weights' bulk and its output's shape.

    Its activations do not count, since none is kept for a backward pass.
    """

    def __init__(self, weight_count: int, features: int) -> None:
        super().__init__()
        self.bulk = nn.Parameter(torch.empty(weight_count, device="meta"), requires_grad=False)
        self._features = features

    def forward(self, x: Tensor) -> Tensor:
        return x.new_empty(len(x), self._features)
