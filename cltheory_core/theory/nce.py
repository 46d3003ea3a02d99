"""Noise-contrastive estimation: Gutmann and Hyvarinen, AISTATS 2010 and JMLR 13 (2012).

A logit is log p(x) - log p_noise(x) - log nu, and a score the gradient of log p in the parameters.
An energy model is log p(x) = -E(Bx) - c for a square B, and its normaliser has a closed form.
All of an energy's methods but `of` take float64 on the CPU.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import scipy
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def nce_loss(logits: Tensor, n: int) -> Tensor:
    """The logistic loss for each data sample, from (..., points), of which the first n are data."""
    return -(logsigmoid(logits[..., :n]).sum(-1) + logsigmoid(-logits[..., n:]).sum(-1)) / n


def asymptotic_error(draws: Iterable[tuple[Tensor, Tensor]], ratio: float) -> float:
    """The limit of N E|estimate - truth|^2, from the true model's scores and logits on data.

    With P the chance that a point is noise, I = E[P s s'] and m = E[P s], the estimate's covariance
    is (I^-1 - (1 + 1/nu) I^-1 m m' I^-1) / N.
    """
    count, information, mean = 0, torch.zeros(()), torch.zeros(())
    for scores, logits in draws:
        weighted = scores * torch.sigmoid(-logits)[:, None]
        information, mean = information + weighted.T @ scores, mean + weighted.sum(dim=0)
        count += len(scores)
    inverse = torch.linalg.pinv(information / count, hermitian=True)
    return float(inverse.trace() - (1 + 1 / ratio) * (inverse @ mean / count).square().sum())


def distance_to_optimum(draws: Iterable[tuple[Tensor, Tensor, Tensor]]) -> float:
    """From the scores, the logits and the truth (1 for data) of every training point.

    It is the Gauss-Newton step that remains, squared in the metric of the summed loss's curvature,
    for each parameter. The true parameters lie at about 1, so sampling error is the unit.
    """
    curvature, slope = torch.zeros(()), torch.zeros(())
    for scores, logits, truth in draws:
        chance = torch.sigmoid(logits)
        curvature = curvature + (scores * (chance * (1 - chance))[:, None]).T @ scores
        slope = slope + (chance - truth) @ scores
    units = curvature.diagonal().sqrt().clamp(min=1e-150)  # Features may differ vastly in scale.
    ridge = 1e-10 * torch.eye(len(slope), dtype=slope.dtype)
    step = torch.linalg.solve(curvature / units / units[:, None] + ridge, slope / units)
    return float(step @ (slope / units)) / len(slope)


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
