"""Energies of z = Bx for a square B, whose normalisers have closed forms.

Each model is log p(x) = -E(Bx) - c. All but `of` takes float64 on the CPU.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import scipy
import torch
from torch import Tensor

_SMOOTHINGS = (0.3, 0.03, 3e-3, 3e-4)
_UNIT = 0.1  # L-BFGS first steps by one unit, and by a whole one it could reach a singular B.


class Energy(ABC):
    log_z_per_coordinate: float

    @abstractmethod
    def of(self, z: Tensor) -> Tensor:
        """From (..., d) to (...)."""

    @abstractmethod
    def identified(self, matrix: Tensor, like: Tensor) -> Tensor:
        """The parameters that B stands for, but c. Of equivalent ones, those nearest `like`'s."""

    @abstractmethod
    def slopes(self, matrix: Tensor, x: Tensor) -> Tensor:
        """The gradient of E in those parameters: a row for each sample."""

    @abstractmethod
    def most_likely(self, x: Tensor) -> Tensor:
        """The B of maximum likelihood."""

    def log_z(self, matrix: Tensor) -> Tensor:
        log_z: Tensor = len(matrix) * self.log_z_per_coordinate - matrix.slogdet().logabsdet
        return log_z

    def log_density(self, matrix: Tensor, x: Tensor) -> Tensor:
        return -self.of(x @ matrix.T) - self.log_z(matrix)

    def parameters(self, matrix: Tensor, c: Tensor, like: Tensor) -> Tensor:
        return torch.cat([self.identified(matrix, like), c.view(1)])

    def scores(self, matrix: Tensor, x: Tensor) -> Tensor:
        """The gradient of log p in `parameters`."""
        return -torch.cat([self.slopes(matrix, x), x.new_ones(len(x), 1)], dim=1)


class _Gaussian(Energy):
    """x'Lx / 2. Its parameters are the upper triangle of the precision L = B'B."""

    log_z_per_coordinate = math.log(2 * math.pi) / 2

    def of(self, z: Tensor) -> Tensor:
        return z.square().sum(dim=-1) / 2

    def identified(self, matrix: Tensor, like: Tensor) -> Tensor:
        rows, columns = torch.triu_indices(*matrix.shape)
        return (matrix.T @ matrix)[rows, columns]

    def slopes(self, matrix: Tensor, x: Tensor) -> Tensor:
        rows, columns = torch.triu_indices(*matrix.shape)
        return x[:, rows] * x[:, columns] * torch.where(rows == columns, 0.5, 1)

    def most_likely(self, x: Tensor) -> Tensor:
        return _whitener(x)


class _Ica(Energy):
    """sqrt(2) sum_i |b_i.x|. Its parameters are B's rows, up to their order and signs."""

    log_z_per_coordinate = math.log(2) / 2

    def of(self, z: Tensor) -> Tensor:
        return math.sqrt(2) * z.abs().sum(dim=-1)

    def identified(self, matrix: Tensor, like: Tensor) -> Tensor:
        # The rows' lengths are the same in every order, so only the products decide.
        products = like @ matrix.T
        rows, matches = scipy.optimize.linear_sum_assignment(products.abs().numpy(), maximize=True)
        signs = torch.where(products[rows, matches] < 0, -1, 1)
        return torch.flatten(matrix[matches] * signs[:, None])

    def slopes(self, matrix: Tensor, x: Tensor) -> Tensor:
        return math.sqrt(2) * ((x @ matrix.T).sign()[:, :, None] * x[:, None]).flatten(1)

    def most_likely(self, x: Tensor) -> Tensor:
        """L-BFGS on whitened samples, with |z| smoothed less and less."""
        d, whitener = x.shape[1], _whitener(x)
        white, flat = x @ whitener.T, torch.eye(d, dtype=x.dtype).flatten().numpy() / _UNIT

        def loss(entries: object, smoothing: float) -> tuple[float, object]:
            matrix = _UNIT * torch.as_tensor(entries).view(d, d)
            sizes = ((z := white @ matrix.T).square() + smoothing**2).sqrt()
            value = math.sqrt(2) * sizes.sum(dim=1).mean() - matrix.slogdet().logabsdet
            slope = math.sqrt(2) * (z / sizes).T @ white / len(x) - matrix.pinverse().T
            return float(value), _UNIT * slope.flatten().numpy()

        for smoothing in _SMOOTHINGS:
            limits = {"ftol": 1e-12, "gtol": 1e-7, "maxiter": 1000}
            flat = scipy.optimize.minimize(
                loss, flat, (smoothing,), "L-BFGS-B", True, options=limits
            ).x
        return _UNIT * torch.from_numpy(flat).view(d, d) @ whitener


def _whitener(x: Tensor) -> Tensor:
    inverse: Tensor = torch.linalg.inv(torch.linalg.cholesky(x.T @ x / len(x)))
    return inverse


GAUSSIAN, ICA = _Gaussian(), _Ica()
ENERGIES: dict[str, Energy] = {"gaussian": GAUSSIAN, "ica": ICA}
