"""InfoNCE's limit: the sphere, the Gaussian, and a Gaussian fitted to embeddings."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import digamma, gammaln, hyp2f1, ive, logsumexp, poch
from torch import Tensor
from torch.distributions import MultivariateNormal, kl_divergence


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


@dataclass(frozen=True, eq=False)
class GaussianModel:
    """A multivariate Gaussian fitted to embeddings, for entropies, likelihoods and outlier scores.

    Get one from `GaussianModel.fit`. It computes in float64, and its entropies, likelihoods and
    divergences are in nats. The model is motivated by Betser, Gofer, Levi and Gilboa, arXiv
    2602.24012, who show that InfoNCE's embedding tends to a Gaussian.

    Attributes:
        mean: The mean, of shape (d,).
        covariance: The covariance, of shape (d, d).

    Example:
        >>> import torch
        >>> from cltheory import GaussianModel
        >>> z = torch.randn(4096, 2, generator=torch.Generator().manual_seed(0))
        >>> model = GaussianModel.fit(z)
        >>> round(model.entropy(), 1)  # That of N(0, I) is log(2 pi e) = 2.84.
        2.8
        >>> model.ood_score(torch.tensor([[0.0, 0.0], [5.0, 5.0]])) > 10
        tensor([False,  True])
    """

    mean: Tensor
    covariance: Tensor

    @classmethod
    def fit(cls, z: Tensor) -> GaussianModel:
        """Return the Gaussian with the mean and the unbiased covariance of these embeddings.

        Args:
            z: The embeddings, as a tensor or an array of shape (n, d).

        Raises:
            ValueError: If n is not above d, a value is not finite, or the embeddings span fewer
                than d dimensions.
        """
        z = torch.as_tensor(z).detach().double()
        if z.ndim != 2 or len(z) <= z.shape[1] or not z.isfinite().all():
            raise ValueError(f"a fit needs finite (n, d) embeddings with n > d, not {[*z.shape]}")
        covariance = torch.atleast_2d(z.T.cov())
        variances = torch.linalg.eigvalsh(covariance)
        if variances[0] <= 1e-11 * z.square().mean(dim=0).sum():  # Float32's rounding, squared.
            raise ValueError(f"the embeddings span fewer than their {z.shape[1]} dimensions")
        return cls(z.mean(dim=0), covariance)

    def entropy(self) -> float:
        """Return the differential entropy, 1/2 logdet(2 pi e covariance), in nats."""
        return float(self._law().entropy())

    def log_likelihood(self, z: Tensor) -> Tensor:
        """Return the log density of each row of `z`, in nats. Shape (n, d) gives shape (n,)."""
        densities: Tensor = self._law().log_prob(torch.as_tensor(z).to(self.mean))
        return densities

    def ood_score(self, z: Tensor) -> Tensor:
        """Return the squared Mahalanobis distance of each row of `z` from the mean.

        A larger score marks a likelier outlier. For samples from the model itself, the scores are
        chi-squared with d degrees of freedom. Shape (n, d) gives shape (n,).
        """
        return 2 * (self.log_likelihood(self.mean) - self.log_likelihood(z))

    def kl(self, other: GaussianModel) -> float:
        """Return KL(self || other) in nats, for an `other` model of the same dimension."""
        return float(kl_divergence(self._law(), other._law()))

    def kl_from_isotropic(self) -> float:
        """Return the KL divergence from the nearest isotropic Gaussian with mean 0, in nats.

        This is the minimum of KL(self || N(0, s I)) over s, which is reached at s = E|z|^2 / d.
        """
        d = len(self.mean)
        scale = float(self.covariance.trace() + self.mean.square().sum()) / d
        return d / 2 * math.log(2 * math.pi * math.e * scale) - self.entropy()

    def _law(self) -> MultivariateNormal:
        return MultivariateNormal(self.mean, self.covariance, validate_args=False)


def linear_population_loss(d: int, temperature: float, eta2: float) -> float:
    """L of d coordinates of Gaussian data under the Gaussian channel. Their u is uniform.

    Two views' coordinates correlate by eta2, which gives their mean cosine in closed form.
    """
    ratio = math.exp(math.lgamma((d + 1) / 2) - math.lgamma(d / 2))
    cosine = eta2 * 2 / d * ratio**2 * float(hyp2f1(0.5, 0.5, d / 2 + 1, eta2**2))
    return uniform_potential(d, temperature) - (cosine if eta2 < 1 else 1) / temperature
