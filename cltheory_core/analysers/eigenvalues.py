"""Figures of a spectrum. Each has a value however far the embedding has collapsed."""

import functools
from typing import TypeAlias

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor

Spectrum: TypeAlias = NDArray[np.float64]

ROUNDING = 1e-12
"""A variance under this share of E|z|^2 is float32's rounding."""


def second_moments(x: Tensor) -> Spectrum:
    """The min(n, d) eigenvalues of x'x / n, largest first."""
    x = x.double()
    gram = x @ x.T if len(x) < x.shape[1] else x.T @ x
    values: Spectrum = torch.linalg.eigvalsh(gram / len(x)).flip(0).clamp(min=0).cpu().numpy()
    return values


def variances(x: Tensor) -> Spectrum:
    """The eigenvalues of the covariance, largest first. Those within rounding of 0 are 0."""
    x = x.double()
    values = second_moments(x - x.mean(dim=0))[: len(x) - 1]
    return np.where(values > ROUNDING * float(x.square().sum(dim=1).mean()), values, 0)


def effective_count(weights: Spectrum) -> float:
    """exp of the entropy of their shares: k for k equal weights, and 0 if all are 0."""
    return float(np.exp(scipy.stats.entropy(weights))) if weights.any() else 0.0


def rankme(moments: Spectrum) -> float:
    """The effective count of the singular values (Garrido et al., arXiv 2210.02885)."""
    return effective_count(np.sqrt(moments))


def relative(spectrum: Spectrum) -> Spectrum:
    """Over the largest, and no less than rounding. A point counts as the limit of a line."""
    rest = spectrum[1:] / spectrum[0] if spectrum[0] else spectrum[1:]
    return np.append(1, rest.clip(min=ROUNDING))


def decay_exponent(spectrum: Spectrum) -> float:
    """alpha in eigenvalue_i ~ i^-alpha. A weight of 1/i gives each decade of ranks an equal say."""
    ranks = np.arange(1, len(spectrum) + 1)
    slope, _ = np.polyfit(np.log(ranks), np.log(relative(spectrum)), 1, w=ranks**-0.5)
    return -float(slope)


@functools.lru_cache(maxsize=256)
def gaussian_spectra(n: int, d: int, seed: int = 0) -> Spectrum:
    """Rows of `second_moments` of n isotropic Gaussian samples in R^d, from a fixed stream.

    Householder reflections take a Gaussian matrix to a bidiagonal one with chi entries and the same
    singular values, so no n x d matrix is drawn.
    """
    random, (short, long) = np.random.default_rng(seed), sorted((n, d))
    draws = []
    for _ in range(max(1, min(64, 1024 // short))):
        diagonal = random.chisquare(long - np.arange(short))
        below = random.chisquare(short - np.arange(1, short))
        squared = diagonal + np.append(0, below), np.sqrt(diagonal[:-1] * below)
        draws.append(scipy.linalg.eigvalsh_tridiagonal(*squared)[::-1].clip(min=0) / n)
    return np.array(draws)
