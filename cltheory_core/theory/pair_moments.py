"""Second moments of the features of pairs of views, and the eigenproblems that they pose."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

# float32's rounding, as a variance: of a feature beside its own square, of a power beside the
# largest power, and, with a margin, of a direction beside the strongest.
_OWN, _OF_POWERS, _OF_DIRECTIONS = 1e-12, 1e-22, 1e-10


class NoVariance(ArithmeticError):
    def __init__(self) -> None:
        super().__init__("no feature varies")


@dataclass(frozen=True)
class PairMoments:
    """In float64. Both views count alike in the mean and the covariance."""

    mean: Tensor
    covariance: Tensor
    """C."""
    difference: Tensor
    """B = E[(phi - phi')(phi - phi')']."""

    @classmethod
    def of(cls, chunks: Iterable[Tensor]) -> PairMoments:
        """From chunks of shape (2, n, features)."""
        sums: list[Tensor] = []
        count = 0
        for first, second in (chunk.double() for chunk in chunks):
            if not sums:
                origin, size = first.mean(dim=0), first.shape[1]  # Or a large mean costs digits.
                sums = [first.new_zeros(shape) for shape in (size, (size, size), (size, size))]
            middle, gap = (first + second) / 2 - origin, first - second
            sums[0] += middle.sum(dim=0)
            sums[1].addmm_(middle.T, middle)
            sums[2].addmm_(gap.T, gap)
            count += len(first)
        shift, square, difference = (total / count for total in sums)
        return cls(origin + shift, square - shift.outer(shift) + difference / 4, difference)

    def cpu(self) -> PairMoments:
        return PairMoments(self.mean.cpu(), self.covariance.cpu(), self.difference.cpu())

    def mapped(self, matrix: Tensor) -> PairMoments:
        """Those of matrix @ phi."""
        squares = (matrix @ square @ matrix.T for square in (self.covariance, self.difference))
        return PairMoments(matrix @ self.mean, *squares)

    @property
    def cross_covariance(self) -> Tensor:
        """Between the two views, symmetrised."""
        return self.covariance - self.difference / 2


def whitening(moments: PairMoments) -> Tensor:
    """W with W'CW = I, on every direction that holds more than rounding. Raises `NoVariance`.

    Each feature is scaled first, because Fourier powers span more digits than one matrix holds.
    """
    variances = moments.covariance.diagonal()
    live = variances > (_OWN * moments.mean.square()).maximum(_OF_POWERS * variances.max())
    scales = variances.rsqrt().where(live, 0)
    correlation = scales[:, None] * moments.covariance * scales
    return scales[:, None] * principal_whitening(correlation, _OF_DIRECTIONS)


def principal_whitening(covariance: Tensor, least: float = _OF_DIRECTIONS) -> Tensor:
    """The principal axes over their sds, largest first, down to this share of its variance."""
    variances, axes = torch.linalg.eigh(covariance)
    if not variances[-1] > 0:
        raise NoVariance
    kept = int((variances > least * variances[-1]).sum())
    whitened: Tensor = (axes[:, -kept:] * variances[-kept:].rsqrt()).flip(1)
    return whitened


def generalised_eigenpairs(matrix: Tensor, whitener: Tensor) -> tuple[Tensor, Tensor]:
    """Of M v = lambda C v, given W'CW = I: lambda, smallest first, and the v as columns."""
    values, vectors = torch.linalg.eigh(whitener.T @ matrix @ whitener)
    return values, whitener @ vectors
