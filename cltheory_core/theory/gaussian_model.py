"""A Gaussian fitted to embeddings, and what it gives in closed form."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, kl_divergence


@dataclass(frozen=True, eq=False)
class GaussianModel:
    """N(mean, covariance), in float64. Entropies and likelihoods are in nats."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def fit(cls, z: Tensor) -> GaussianModel:
        """From the rows of (n, d). Raises `ValueError` unless they span all d dimensions."""
        z = torch.as_tensor(z).detach().double()
        if z.ndim != 2 or len(z) <= z.shape[1] or not z.isfinite().all():
            raise ValueError(f"a fit needs finite (n, d) embeddings with n > d, not {[*z.shape]}")
        covariance = torch.atleast_2d(z.T.cov())
        variances = torch.linalg.eigvalsh(covariance)
        if variances[0] <= 1e-11 * z.square().mean(dim=0).sum():  # Float32's rounding, squared.
            raise ValueError(f"the embeddings span fewer than their {z.shape[1]} dimensions")
        return cls(z.mean(dim=0), covariance)

    def entropy(self) -> float:
        return float(self._law().entropy())

    def log_likelihood(self, z: Tensor) -> Tensor:
        """Of each row of z."""
        densities: Tensor = self._law().log_prob(torch.as_tensor(z).to(self.mean))
        return densities

    def ood_score(self, z: Tensor) -> Tensor:
        """The squared Mahalanobis distance of each row: chi-squared with d degrees, if typical."""
        return 2 * (self.log_likelihood(self.mean) - self.log_likelihood(z))

    def kl(self, other: GaussianModel) -> float:
        """KL(self || other)."""
        return float(kl_divergence(self._law(), other._law()))

    def kl_from_isotropic(self) -> float:
        """The least KL(self || N(0, s I)) over s, which is reached at s = E|z|^2 / d."""
        d = len(self.mean)
        scale = float(self.covariance.trace() + self.mean.square().sum()) / d
        return d / 2 * math.log(2 * math.pi * math.e * scale) - self.entropy()

    def _law(self) -> MultivariateNormal:
        return MultivariateNormal(self.mean, self.covariance, validate_args=False)
