"""The single sinusoid that fits a filter best."""

from __future__ import annotations

import functools
import math

import torch
from torch import Tensor

_OVERSAMPLING, _STARTS, _ZOOMS, _NULL_FILTERS = 4, 3, 6, 256


def best_sinusoids(filters: Tensor) -> tuple[Tensor, Tensor]:
    """R^2 and (k_down, k_across) for each of (n, channels, size, size), on the CPU in float64.

    The model is one colour times cos(2 pi k.position + phase), with no constant beside it, and R^2
    is the share of the filter's energy that it explains. k is searched on a grid, and then refined.
    """
    size = filters.shape[-1]
    spacing = 1 / (_OVERSAMPLING * size)
    steps = torch.arange(0, 1, spacing, dtype=torch.double)
    # Off the frequencies 0 and 1/2, at which the sine vanishes.
    grid = torch.cartesian_prod(steps[: (len(steps) + 1) // 2], steps - 0.5) + spacing / 2
    around = torch.cartesian_prod(*[torch.linspace(-1, 1, 5, dtype=torch.double)] * 2)
    coarse, found = _bases(grid, size), []
    for one in filters.flatten(2):
        best = grid[_explained(one, coarse).topk(_STARTS).indices]
        for zoom in range(_ZOOMS):
            tried = best[:, None] + around * spacing / 2**zoom
            shares, places = _explained(one, _bases(tried, size)).max(dim=1)
            best = tried[torch.arange(_STARTS), places]
        found.append((shares.max(), (best[shares.argmax()] + 0.5) % 1 - 0.5))
    r2, frequencies = map(torch.stack, zip(*found, strict=True))
    return r2, frequencies


@functools.lru_cache(maxsize=16)
def null_r2(channels: int, size: int) -> float:
    """The median for filters of white noise, from a fixed stream."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(_NULL_FILTERS, channels, size, size, generator=generator)
    return float(best_sinusoids(noise.double())[0].quantile(0.5))


def _bases(frequencies: Tensor, size: int) -> Tensor:
    """The unit cosine and sine at each: (..., 2, size^2). About the centre they are orthogonal."""
    offsets = torch.arange(size, dtype=torch.double) - (size - 1) / 2
    phases = 2 * math.pi * frequencies @ torch.cartesian_prod(offsets, offsets).T
    waves = torch.stack([phases.cos(), phases.sin()], dim=-2)
    norms = waves.norm(dim=-1, keepdim=True)
    return torch.where(norms > 1e-6, waves / norms, 0)


def _explained(one: Tensor, bases: Tensor) -> Tensor:
    """The top eigenvalue of the 2 x 2 Gram matrix of the coefficients, over the energy."""
    cosines, sines = (bases @ one.T).unbind(-2)
    cc, ss, cs = cosines.square().sum(-1), sines.square().sum(-1), (cosines * sines).sum(-1)
    return ((cc + ss) / 2 + torch.hypot((cc - ss) / 2, cs)) / one.square().sum()
