"""Laplacian eigenmaps (Belkin and Niyogi 2003), on the graph whose edges are the training pairs."""

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import Cost, Learner
from cltheory_core.objectives.siamese import INVARIANCE, REDUNDANCY, RedundancyLearner, Siamese
from cltheory_core.part import register
from cltheory_core.problems import Problem

_RIDGE = 1e-8  # Of the mean variance.


def eigenmap_terms(z: Tensor) -> tuple[Tensor, Tensor]:
    """tr(C^-1 B)/(2d) and |C - I|^2/d, with C = Cov z, B = E[(z - z')(z - z')'] and z (2, N, d).

    The first is 1/2 E|f - f'|^2/d for the whitened f. A direction without variance counts as one of
    pure noise, so that a collapse gains nothing.
    """
    _, n, d = z.shape
    centred, gaps = (z - z.mean(dim=(0, 1))).flatten(0, 1).double(), (z[0] - z[1]).double()
    covariance, identity = centred.T @ centred / (2 * n), torch.eye(d, device=z.device).double()
    ridge = _RIDGE * covariance.diagonal().mean()
    root, fault = torch.linalg.cholesky_ex(covariance + ridge * identity)
    whitener = torch.linalg.solve_triangular(root, identity, upper=False)
    roughness = (gaps @ whitener.T).square().sum() / (2 * n) + ridge * whitener.square().sum()
    distortion = (covariance - identity).square().sum()
    return (roughness.where(fault == 0, torch.nan) / d).to(z.dtype), (distortion / d).to(z.dtype)


@register
class LaplacianEigenmaps(Siamese):
    """1/2 E|f - f'|^2 / d over the training pairs, where f is z whitened exactly in each batch.

    The pairs are the edges of a graph. The minimum of the loss is the mean of the d smallest
    eigenvalues of the graph's normalised Laplacian, excluding that of the constant function. With
    `anchor: clean` the edges join a sample to its view.
    """

    name = "laplacian_eigenmaps"
    of_contextures = True
    sets_loss_scale = ("d", "whiteness")
    curves = (*Siamese.curves, INVARIANCE, REDUNDANCY)

    whiteness: float = Field(0.01, ge=0)
    """Weight of |Cov z - I|^2 / d. The main term depends only on the span of z, and this term
    selects a whitened basis of that span."""

    def capturable(self) -> bool:
        return False  # A large solve goes to MAGMA, which waits for the card.

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return RedundancyLearner(network, eigenmap_terms, self.whiteness)

    def conflicts(self, n: int, d: int) -> list[Problem]:
        cause = f"whitening needs N > d, and N is {n} at d = {d}"
        return [] if n > d else [Problem("N", cause, f"use at least {d + 1}, and better {8 * d}")]

    def cost(self, n: int, d: int) -> Cost:
        return Cost(floats=16 * d**2 + 24 * n * d, products=6 * n * d**2 + 2 * d**3)
