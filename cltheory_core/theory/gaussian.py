"""The isotropic Gaussian in R^d, and the Gaussian channel."""

import math

import numpy as np
from scipy.special import digamma, poch


def gaussian_norm_cv(d: int) -> float:
    """sd|z| / mean|z| for an isotropic Gaussian z in R^d: the chi law's, about (2d)^-1/2."""
    mean = math.sqrt(2) * float(poch(d / 2, 0.5))
    return math.sqrt(d / mean**2 - 1)


def logdet_bias(n: int, d: int) -> float:
    """E logdet S - logdet Sigma, for the unbiased covariance S of n > d Gaussian samples."""
    return float(digamma((n - 1 - np.arange(d)) / 2).sum()) - d * math.log((n - 1) / 2)


def alignment_bound(eta2: float, squared_mean_norm: float) -> float:
    """The most that E[u.v] can be, given the squared maximal correlation and |E u|^2."""
    return eta2 + (1 - eta2) * squared_mean_norm
