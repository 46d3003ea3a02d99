"""The noise of noise-contrastive estimation: laws fitted to the data, in float64 on the CPU."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from cltheory_core.problems import refusal

_RIDGE, _FLAT = 1e-3, 1e-10


@dataclass(frozen=True)
class Box:
    centre: Tensor
    reach: Tensor

    @classmethod
    def around(cls, x: Tensor, scale: float) -> Box:
        low, high = x.aminmax(dim=0)
        return cls((low + high) / 2, scale * (high - low) / 2)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        unit = torch.rand(count, len(self.centre), generator=generator, dtype=torch.double)
        return self.centre + self.reach * (2 * unit - 1)

    def log_density(self, x: Tensor) -> Tensor:
        # The outermost samples lie on its faces, up to float32's rounding.
        slack = 1e-6 * (self.reach + self.centre.abs())
        inside = ((x - self.centre).abs() <= self.reach + slack).all(dim=1)
        return torch.where(inside, -(2 * self.reach).log().sum(), -math.inf)


@dataclass(frozen=True)
class Mixture:
    weights: Tensor
    means: Tensor
    roots: Tensor
    """The Cholesky factor of each component's covariance."""

    @classmethod
    def fitted(cls, x: Tensor, components: int, scale: float) -> Mixture:
        """By maximum likelihood, and then with each component widened by `scale`."""
        mean, sd = x.mean(dim=0), x.std(dim=0, correction=0)
        if components == 1:
            covariance = (x - mean).T @ (x - mean) / len(x)
            return cls(x.new_ones(1), mean[None], scale * torch.linalg.cholesky(covariance)[None])
        from sklearn.exceptions import ConvergenceWarning  # Slow to import, and needed only here.
        from sklearn.mixture import GaussianMixture

        model = GaussianMixture(components, reg_covar=_RIDGE, random_state=0)
        with warnings.catch_warnings():  # Any mixture is valid noise, converged or not.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model.fit(((x - mean) / sd).numpy())
        weights, means, covariances = map(
            torch.from_numpy, (model.weights_, model.means_, model.covariances_)
        )
        roots = scale * sd[:, None] * torch.linalg.cholesky(covariances)
        return cls(weights, mean + sd * means, roots)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        chosen = torch.multinomial(self.weights, count, replacement=True, generator=generator)
        x = torch.randn(count, self.means.shape[1], generator=generator, dtype=torch.double)
        for index, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            x[chosen == index] = mean + x[chosen == index] @ root.T
        return x

    def log_density(self, x: Tensor) -> Tensor:
        each = [
            torch.distributions.MultivariateNormal(mean, scale_tril=root).log_prob(x)
            for mean, root in zip(self.means, self.roots, strict=True)
        ]
        return (torch.stack(each, dim=1) + self.weights.log()).logsumexp(dim=1)


NoiseLaw: TypeAlias = Box | Mixture


def check_has_density(x: Tensor) -> None:
    """Raises `InvalidInput` if the samples lie in a hyperplane."""
    if flat := (x.std(dim=0) == 0).nonzero().flatten().tolist():
        cause = f"feature {flat[0]} (from 0) is constant in the {len(x)} samples"
    elif x.shape[1] > 1 and torch.linalg.eigvalsh(x.T.corrcoef())[0] < _FLAT:
        cause = "some features are linear functions of others, as one-hot columns are"
    else:
        return
    raise refusal("dataset", f"has no density, because {cause}", "drop such columns")
