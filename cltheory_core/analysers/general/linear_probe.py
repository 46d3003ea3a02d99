"""How much of the label a linear function of the features holds.

The models are penalised and solved in float64. The penalty is chosen on the fitted samples alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import scipy
import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.second_dataset import Transferable
from cltheory_core.analysers.subject import Inputs, Subject, check_classes
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import FROM_ZERO, ZERO_TO_ONE, Law, Metric
from cltheory_core.notes import withheld
from cltheory_core.part import register

PENALTIES = tuple(10.0**power for power in range(1, -7, -1))
"""Each multiplies |W|^2 / 2, which is added to the mean loss. The intercept is free."""

_SEARCHING, _CONVERGED, _MOST_ITERATIONS = 1e-3, 1e-6, 5000
_CLEARLY_WORSE, _SEPARATED = 0.01, 0.005  # In nats.


@dataclass(frozen=True)
class Basis:
    """Standardised features on their principal axes. A rotation leaves the penalty as it was."""

    mean: Tensor
    axes: Tensor
    variances: Tensor
    """Of each axis, and last a 1 for the intercept."""

    @classmethod
    def of(cls, features: Tensor) -> Basis:
        """Features that are constant to float32's rounding, and axes without variance, drop out."""
        x = features.double()
        mean, sd = x.mean(dim=0), x.std(dim=0, correction=0)
        scale = (1 / sd).where(sd > 1e-6 * mean.abs(), 0)
        x = (x - mean) * scale
        if len(x) < x.shape[1]:
            _, singular, rows = torch.linalg.svd(x, full_matrices=False)
            variances, axes = singular.square() / len(x), rows.T
        else:
            variances, axes = torch.linalg.eigh(x.T @ x / len(x))
        kept = variances > 1e-12 * variances.max()
        return cls(mean, scale[:, None] * axes[:, kept], _and_one(variances[kept]))

    def __call__(self, features: Tensor) -> Tensor:
        return _and_one((features.double() - self.mean) @ self.axes)

    def penalties(self, penalty: float) -> Tensor:
        return penalty * (1 - _and_one(torch.zeros_like(self.variances[1:])))


@dataclass(frozen=True)
class LinearModel:
    basis: Basis
    weights: Tensor
    penalty: float
    converged: bool = True

    def __call__(self, features: Tensor) -> Tensor:
        """A logit for each class, or the predicted target."""
        return self.basis(features) @ self.weights


def ridge(features: Tensor, target: Tensor, penalty: float | None = None) -> LinearModel:
    """Least squares. With no penalty given, the one with the least leave-one-out error."""
    basis = Basis.of(features)
    x, y = basis(features), target.double()
    covariances, squares = x.T @ y / len(x), x.square() / len(x)

    def leave_one_out(penalty: float) -> float:
        inverse = 1 / (basis.variances + basis.penalties(penalty))
        residuals = (y - x @ (inverse * covariances)) / (1 - squares @ inverse)
        return float(residuals.square().mean())

    penalty = penalty or min(PENALTIES, key=leave_one_out)
    return LinearModel(basis, covariances / (basis.variances + basis.penalties(penalty)), penalty)


def logistic(features: Tensor, labels: Tensor, penalty: float | None = None) -> LinearModel:
    """Multinomial logistic regression, for labels from 0 with no gaps, in random order.

    With no penalty given, the one that gives the last fifth the least loss when fitted to the rest.
    """
    basis = Basis.of(features)
    x = basis(features)
    weights = x.new_zeros(x.shape[1], int(labels.max()) + 1)
    if penalty is None:
        penalty, weights = _search(basis, x, labels, weights)
    weights, converged = _minimise(basis, x, labels, penalty, weights, _CONVERGED)
    return LinearModel(basis, weights, penalty, converged)


def _search(basis: Basis, x: Tensor, y: Tensor, weights: Tensor) -> tuple[float, Tensor]:
    """From strong to weak, each from the last one's solution, while there is anything to gain."""
    cut = len(x) - len(x) // 5
    known = torch.isin(y[cut:], y[:cut])  # No penalty helps with a class that the fit never saw.
    aside, truth = x[cut:][known], y[cut:][known]
    least, best = math.inf, (PENALTIES[0], weights)
    for penalty in PENALTIES:
        weights, _ = _minimise(basis, x[:cut], y[:cut], penalty, weights, _SEARCHING)
        loss = float(torch.nn.functional.cross_entropy(aside @ weights, truth))
        if loss < least:
            least, best = loss, (penalty, weights)
        if not _SEPARATED < loss < least + _CLEARLY_WORSE:
            break
    return best


def _minimise(
    basis: Basis, x: Tensor, y: Tensor, penalty: float, start: Tensor, tolerance: float
) -> tuple[Tensor, bool]:
    """L-BFGS, in units in which the Hessian is near I. Features are far too collinear without."""
    penalties, rows = basis.penalties(penalty)[:, None], torch.arange(len(x), device=x.device)
    chances = (x @ start).softmax(dim=1)
    curvature = (chances * (1 - chances)).mean().clamp(min=1e-6)
    units = (curvature * basis.variances[:, None] + penalties).rsqrt()

    def weights_at(point: Any) -> Tensor:
        return start + units * torch.from_numpy(point).to(x.device).view_as(start)

    def loss_and_gradient(point: Any) -> tuple[float, Any]:
        weights = weights_at(point)
        log_chances = (x @ weights).log_softmax(dim=1)
        loss = (penalties * weights.square()).sum() / 2 - log_chances[rows, y].mean()
        errors = log_chances.exp_()
        errors[rows, y] -= 1
        gradient = (errors.T @ x).T / len(x) + penalties * weights
        return float(loss), (units * gradient).flatten().cpu().numpy()

    options = {"gtol": tolerance, "ftol": 0, "maxiter": _MOST_ITERATIONS}
    origin = torch.zeros(start.numel(), dtype=torch.float64).numpy()
    found = scipy.optimize.minimize(
        loss_and_gradient, origin, jac=True, method="L-BFGS-B", options=options
    )
    return weights_at(found.x), bool(abs(found.jac).max() <= tolerance)


def _and_one(x: Tensor) -> Tensor:
    return torch.cat([x, x.new_ones(*x.shape[:-1], 1)], dim=-1)


_LEAST_FITTED, _FITTED_OF_A_LAW, _MOST_FITTED = 10, 4096, 65536


@register
class LinearProbe(Transferable):
    """Predicts held-out labels by a linear model of the standardised features.

    Classes get multinomial logistic regression, and a real target gets ridge regression. Both are
    solved to convergence, and the penalty is chosen within the training split.
    """

    name = "linear_probe"
    metrics = (
        Metric(
            "linear_accuracy",
            "Fraction of held-out samples that logistic regression gets right.",
            Law("its null: a guess that ignores the features", given_by="null_linear_accuracy"),
            layer="features",
            headline=True,
            goal="maximize",
            range=ZERO_TO_ONE,
            is_share=True,
        ),
        Metric(
            "null_linear_accuracy",
            "Fraction of held-out samples in the most common class of the training samples.",
            layer="features",
            range=ZERO_TO_ONE,
            is_share=True,
        ),
        Metric(
            "linear_r2",
            "Fraction of the held-out targets' variance that ridge regression explains.",
            layer="features",
            headline=True,
            goal="maximize",
            range=(-math.inf, 1),
        ),
        Metric(
            "linear_rmse",
            "Root mean square error of ridge regression, in the target's units.",
            Law("its null: a guess that ignores the features", given_by="null_linear_rmse"),
            layer="features",
            goal="minimize",
            range=FROM_ZERO,
        ),
        Metric(
            "null_linear_rmse",
            "linear_rmse of always predicting the mean of the training targets.",
            layer="features",
            range=FROM_ZERO,
        ),
        Metric(
            "linear_penalty",
            "The penalty that the linear probe used.",
            layer="features",
            range=FROM_ZERO,
        ),
    )

    penalty: float | None = Field(None, ge=1e-9, le=1e6)
    """The weight of the penalty |W|^2 / 2 that is added to the mean loss. By default it is the best
    power of ten from 10 to 1e-6, chosen on a fifth of the training samples for classification, and
    by leave-one-out for regression."""
    fitted_samples: int | None = Field(None, ge=_LEAST_FITTED, le=1 << 22)
    """The maximum number of training samples to fit on. The default is 65,536 for stored data. For
    synthetic data it is 4,096, or `samples` if that is fewer."""
    inputs: Inputs = "clean"
    """Predict from clean samples, or from augmented views."""

    def lacks_in(self, config: TrialConfig) -> str | None:
        info = config.dataset.info
        if not (info.classes or info.regression):
            return "labelled data"
        if self._fitted(config) < _LEAST_FITTED:
            return f"at least {_LEAST_FITTED} training samples"
        return super().lacks_in(config)

    def measure(self, subject: Subject) -> Findings:
        features, labels = subject.features("train", self._fitted(subject.config), self.inputs)
        queries, truth = subject.features(subject.scored, self.samples, self.inputs)
        if labels is None or truth is None:
            raise ValueError("the linear probe needs labelled data")
        if subject.config.dataset.info.regression:
            model = subject.for_all_blocks(self, lambda: ridge(features, labels, self.penalty))
            return _regression(model, queries, truth.double(), labels.double().mean())
        notes = check_classes(subject, labels, truth)
        classes, indices, counts = labels.unique(return_inverse=True, return_counts=True)
        model = subject.for_all_blocks(self, lambda: logistic(features, indices, self.penalty))
        findings = Findings({"linear_penalty": model.penalty}, [*notes])
        if model.converged:
            predicted = classes[model(queries).argmax(dim=1)]
            findings.values["linear_accuracy"] = _share(predicted == truth)
        else:
            findings.notes.append(
                withheld("the fit did not converge; set a larger `penalty`", "linear_accuracy")
            )
        findings.values["null_linear_accuracy"] = _share(truth == classes[counts.argmax()])
        return findings

    def _fitted(self, config: TrialConfig) -> int:
        info = config.dataset.info
        if info.train_size is None:
            return self.fitted_samples or min(self.samples, _FITTED_OF_A_LAW)
        return min(info.train_size - info.unlabelled, self.fitted_samples or _MOST_FITTED)


def _regression(model: LinearModel, queries: Tensor, truth: Tensor, mean: Tensor) -> Findings:
    error = float((model(queries) - truth).square().mean())
    findings = Findings()
    if truth.min() < truth.max():
        findings.values["linear_r2"] = 1 - error / float(truth.var(correction=0))
    else:
        findings.notes.append(withheld("the held-out targets are all the same", "linear_r2"))
    findings.values |= {
        "linear_rmse": error**0.5,
        "null_linear_rmse": float((truth - mean).square().mean().sqrt()),
        "linear_penalty": model.penalty,
    }
    return findings


def _share(right: Tensor) -> float:
    return int(right.sum()) / len(right)
