"""How much of the label a linear function of the features holds."""

from __future__ import annotations

from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.linear_models import LinearModel, logistic, ridge
from cltheory_core.analysers.second_dataset import Transferable
from cltheory_core.analysers.subject import Inputs, Subject
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import Law, Metric
from cltheory_core.registry import register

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
            "Share of held-out samples that logistic regression gets right.",
            Law("its null: a guess that ignores the features", given_by="null_linear_accuracy"),
            layer="features",
            headline=True,
            goal="maximize",
        ),
        Metric(
            "null_linear_accuracy",
            "Share of held-out samples in the commonest class of the training samples.",
            layer="features",
        ),
        Metric(
            "linear_r2",
            "Share of the held-out targets' variance that ridge regression explains.",
            layer="features",
            headline=True,
            goal="maximize",
        ),
        Metric(
            "linear_rmse",
            "Root mean square error of ridge regression, in the target's units.",
            Law("its null: a guess that ignores the features", given_by="null_linear_rmse"),
            layer="features",
            goal="minimize",
        ),
        Metric("null_linear_rmse", "linear_rmse of the training targets' mean.", layer="features"),
        Metric("linear_penalty", "The penalty that the linear probe used.", layer="features"),
    )

    penalty: float | None = Field(None, ge=1e-9, le=1e6)
    """The weight of |W|^2 / 2 beside the mean loss. Left out, the best power of ten from 10 to
    1e-6: on a fifth of the training samples for classes, and by leaving one out for a target."""
    fitted_samples: int | None = Field(None, ge=_LEAST_FITTED, le=1 << 22)
    """The most training samples to fit on. Left out, 65,536 of stored data, and of a synthetic law
    4,096 or `samples` if that is fewer."""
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
            model = subject.once(self, lambda: ridge(features, labels, self.penalty))
            return _regression(model, queries, truth.double(), labels.double().mean())
        classes, indices, counts = labels.unique(return_inverse=True, return_counts=True)
        model = subject.once(self, lambda: logistic(features, indices, self.penalty))
        findings = Findings({"linear_penalty": model.penalty})
        if model.converged:
            predicted = classes[model(queries).argmax(dim=1)]
            findings.values["linear_accuracy"] = _share(predicted == truth)
        else:
            findings.notes.append(
                "linear_accuracy is withheld: the fit did not converge; set a larger `penalty`"
            )
        findings.values["null_linear_accuracy"] = _share(truth == classes[counts.argmax()])
        return findings

    def _fitted(self, config: TrialConfig) -> int:
        if (stored := config.dataset.info.train_size) is None:
            return self.fitted_samples or min(self.samples, _FITTED_OF_A_LAW)
        return min(stored, self.fitted_samples or _MOST_FITTED)


def _regression(model: LinearModel, queries: Tensor, truth: Tensor, mean: Tensor) -> Findings:
    error = float((model(queries) - truth).square().mean())
    findings = Findings()
    if truth.min() < truth.max():
        findings.values["linear_r2"] = 1 - error / float(truth.var(correction=0))
    else:
        findings.notes.append("linear_r2 is withheld: the held-out targets are all the same")
    findings.values |= {
        "linear_rmse": error**0.5,
        "null_linear_rmse": float((truth - mean).square().mean().sqrt()),
        "linear_penalty": model.penalty,
    }
    return findings


def _share(right: Tensor) -> float:
    return int(right.sum()) / len(right)
