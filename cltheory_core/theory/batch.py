"""What is known exactly about a batch of N: the information it can show, and its best vectors."""

import math
from collections.abc import Sequence

import numpy as np
import scipy
import torch
from torch import Tensor


def gaussian_information(correlations: Sequence[float]) -> float:
    """In nats, between standard Gaussian vectors whose coordinates have these correlations."""
    if 1 in correlations:
        return math.inf
    return -sum(math.log1p(-(rho**2)) for rho in correlations) / 2


def density_ratio_critic(x: Tensor, y: Tensor, correlations: Tensor) -> tuple[Tensor, Tensor]:
    """Rows a and c with a_i.c_j = log p(y_j | x_i) / p(y_j), but for a term in i alone.

    No critic has a lower InfoNCE, at any N (Poole et al., arXiv 1905.06922).
    """
    gain = correlations / (1 - correlations.square())
    own = -(correlations * gain * y.square()).sum(dim=-1, keepdim=True) / 2
    return torch.cat([gain * x, torch.ones_like(own)], dim=-1), torch.cat([y, own], dim=-1)


def simplex_loss(n: int, temperature: float, negatives: int) -> float:
    """The least cross-entropy of n free unit vectors against so many negatives each.

    It takes a regular simplex, whose cosines are -1/(n - 1), and so d >= n - 1 (Lu and
    Steinerberger 2022).
    """
    return math.log1p(negatives * math.exp(-n / ((n - 1) * temperature)))


def sigmoid_thresholds(n: int) -> tuple[float, float]:
    """With b = -t and n > 3, pairs are antipodal under the first t, and equal over the second."""
    return math.log((n - 2) / 2) / 2, (n - 1) / n * math.log(n - 3)


def sigmoid_optimum(n: int, scale: float, bias: float) -> tuple[float, float]:
    """The pairs' cosine and the least sigmoid loss, for two towers of n free vectors in d >= n.

    The towers are one simplex, lifted to opposite sides of its plane (Lee, Chang and Sohn, arXiv
    2402.12613). With the pairs' cosine c, all others are (c n - 2 c - n) / (2 (n - 1)).
    """

    def logits(cosine: float) -> tuple[float, float]:
        stranger = (cosine * (n - 2) - n) / (2 * (n - 1))
        return -scale * cosine - bias, scale * stranger + bias

    def slope(cosine: float) -> float:
        """It has the sign of the loss's derivative, and rises."""
        pair, stranger = scipy.special.log_expit(logits(cosine))
        return float(math.log((n - 2) / 2) + stranger - pair) if n > 2 else -1

    if slope(-1) >= 0 or slope(1) <= 0:
        best = 1.0 if slope(1) <= 0 else -1.0
    else:
        best = scipy.optimize.brentq(slope, -1, 1)
    return best, float(np.logaddexp(0, logits(best)) @ (1, n - 1))
