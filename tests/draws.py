"""Seeded samples with known laws."""

import torch
from torch.nn.functional import normalize


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def sphere(n, d, seed=0):
    return normalize(torch.randn(n, d, generator=seeded(seed)), dim=-1)


def correlated_pairs(n, d, correlation, seed=0):
    """Unit vectors whose Gaussian parents have this correlation. Each side is uniform."""
    first, other = torch.randn(2, n, d, generator=seeded(seed))
    second = correlation * first + (1 - correlation**2) ** 0.5 * other
    return normalize(first, dim=-1), normalize(second, dim=-1)
