"""The terms of variational joint embedding: Oji and Fieguth, arXiv 2602.05639.

Each takes vectors along the last axis, of length D, and gives one value for each. `nu` may be
infinite, which makes a term Gaussian. Constants are left out, so values at different nu or D
cannot be compared.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

_LEAST_COSINE = -1 + 1e-6
_SERIES_FROM = 0.95


def student_energy(squared: Tensor, nu: float, dimensions: int) -> Tensor:
    """(nu + dimensions)/2 log(1 + squared/nu), which tends to squared/2."""
    if math.isinf(nu):
        return squared / 2
    return (nu + dimensions) / 2 * torch.log1p(squared / nu)


def angle(z: Tensor, s: Tensor) -> Tensor:
    """theta, in radians. It is for logging: at 0 and pi it has no gradient."""
    first, second = normalize(z, dim=-1), normalize(s, dim=-1)
    return 2 * torch.atan2((first - second).norm(dim=-1), (first + second).norm(dim=-1))


def angle_over_sine(cosine: Tensor) -> Tensor:
    """theta / sin theta, with a finite gradient from theta = 0 to pi."""
    x, far = 1 - cosine, cosine.clamp(_LEAST_COSINE, _SERIES_FROM)
    series = 1 + x * (1 / 3 + x * (2 / 15 + x * (2 / 35 + x * (8 / 315))))
    return torch.where(cosine > _SERIES_FROM, series, far.acos() / ((1 - far) * (1 + far)).sqrt())


def directional(z: Tensor, s: Tensor, var: Tensor, nu: float, *, jacobian: bool = True) -> Tensor:
    """Minus the log density of z's direction, under a Student-t in the tangent space at s's."""
    dimensions = z.shape[-1]
    n, direction = normalize(s, dim=-1), normalize(z, dim=-1)
    cosine = (n * direction).sum(dim=-1, keepdim=True)
    stretch = angle_over_sine(cosine)
    t, nw = stretch * (direction - n * cosine), n / var
    c = (n * nw).sum(dim=-1, keepdim=True)
    # Q = sum t^2 w - (sum t n w)^2 / c, as a sum of squares, which rounding cannot make negative.
    q = ((t - n * (t * nw).sum(dim=-1, keepdim=True) / c).square() / var).sum(dim=-1)
    energy = student_energy(q, nu, dimensions - 1) + (var.log().sum(dim=-1) + c[..., 0].log()) / 2
    return energy - (dimensions - 2) * stretch[..., 0].log() if jacobian else energy


def radial(z: Tensor, s: Tensor, nu: float) -> Tensor:
    """The same of z's length, under a Student-t around s's."""
    return student_energy((z.norm(dim=-1) - s.norm(dim=-1)).square(), nu, 1)


def unfactorised(z: Tensor, s: Tensor, var: Tensor, nu: float) -> Tensor:
    """The same of z, under one Student-t in all D dimensions."""
    squared = ((z - s).square() / var).sum(dim=-1)
    return student_energy(squared, nu, z.shape[-1]) + var.log().sum(dim=-1) / 2


def kl_from_prior(mu: Tensor, var: Tensor) -> Tensor:
    """KL(N(mu, diag var) | N(0, I))."""
    return (var + mu.square() - 1 - var.log()).sum(dim=-1) / 2


def centred(var: Tensor) -> Tensor:
    """Scaled to a geometric mean of 1."""
    return var / var.log().mean(dim=-1, keepdim=True).exp()


def attraction_ratio(var: Tensor, nu: float) -> Tensor:
    """nu var over 3(nu + D - 1)/(D - 2). Above 1, the directional term falls as any angle grows.

    That is exact for one variance. For several it takes their harmonic mean, which a direction
    picked at random meets.
    """
    dimensions = var.shape[-1]
    return (dimensions - 2) / (3 * (1 + (dimensions - 1) / nu)) / var.reciprocal().mean(dim=-1)
