"""The uniform law on the unit sphere in R^d."""

import math

import numpy as np
from scipy.special import gammaln, ive, logsumexp


def sphere_excess_kurtosis(d: int) -> float:
    """Excess kurtosis of one coordinate of a uniform point on the unit sphere in R^d."""
    return -6 / (d + 2)


def uniform_potential(d: int, temperature: float) -> float:
    """log E exp(u.v / temperature) for uniform v: log 0F1(; d/2; alpha^2/4), alpha = 1/temperature.

    No law on the sphere has a lower uniformity potential.
    """
    alpha, half = 1 / temperature, d / 2
    scaled_bessel = float(ive(half - 1, alpha))
    if scaled_bessel > 1e-200:
        prefactor = gammaln(half) - (half - 1) * math.log(alpha / 2)
        return float(prefactor + math.log(scaled_bessel) + alpha)
    # The Bessel form underflows where d dwarfs alpha. The series' terms fall from k = alpha/2 on.
    k = np.arange(int(alpha) + 50)
    terms = 2 * k * math.log(alpha / 2) - gammaln(k + 1) - gammaln(half + k) + gammaln(half)
    return float(logsumexp(terms))
