"""Frequencies, in cycles per pixel, and the colour axes on which spectra are taken."""

from __future__ import annotations

import torch
from torch import Tensor

COLOUR_AXES = ("grey", "blue_yellow", "red_green")


def radial_frequencies(height: int, width: int, device: torch.device) -> Tensor:
    """|k| at each entry of `fft2`: (height, width)."""
    down, across = (torch.fft.fftfreq(side, device=device) for side in (height, width))
    return torch.hypot(down[:, None], across)


def distinct_frequencies(height: int, width: int) -> list[int]:
    """Places in the flattened `fft2`, one of each pair k and -k, which have the same power."""
    return [
        place
        for place in range(height * width)
        if place <= (-(place // width) % height) * width + (-place % width)
    ]


def on_colour_axes(x: Tensor) -> Tensor:
    """RGB along dimension -3, turned to `COLOUR_AXES`. One channel stays as it is.

    They are (1, 1, 1), (1, 0, -1) and (1, -2, 1) at unit length, near the principal axes of the
    colours in photographs.
    """
    if x.shape[-3] != 3:
        return x
    red, green, blue = x.unbind(-3)
    turned = (red + green + blue) / 3**0.5, (red - blue) / 2**0.5, (red - 2 * green + blue) / 6**0.5
    return torch.stack(turned, dim=-3)
