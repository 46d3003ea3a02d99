"""How Gaussian the embedding is: its thin shell, and the law of each coordinate."""

from __future__ import annotations

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.subject import Inputs, Subject, Unmeasurable, directions
from cltheory_core.metrics import Law, Metric
from cltheory_core.registry import register
from cltheory_core.theory.gaussian import gaussian_norm_cv
from cltheory_core.theory.sphere import sphere_excess_kurtosis

ANDERSON_CRITICAL = 0.752
DAGOSTINO_LEVEL = 0.05

_NORMALITY = {
    "anderson_mean": "Mean Anderson-Darling statistic of the coordinates of {}.",
    "anderson_pass": "Share of the coordinates of {} with an Anderson-Darling statistic < 0.752.",
    "dagostino_mean": "Mean D'Agostino-Pearson p-value of the coordinates of {}.",
    "dagostino_pass": "Share of the coordinates of {} with a D'Agostino-Pearson p-value > 0.05.",
}


def norm_cv(z: Tensor) -> float:
    """sd|z| / mean|z| over the rows of z."""
    norms = z.double().norm(dim=-1)
    return float(norms.std() / norms.mean())


def excess_kurtosis(x: Tensor) -> float:
    """The mean over the columns of x of each one's excess kurtosis.

    The plain moment ratio is low by about 6/n, as large as the law -6/(d + 2) once d nears n. This
    form is unbiased for a Gaussian.
    """
    return float(stats.kurtosis(x.double().cpu().numpy(), bias=False).mean())


def anderson_darling(x: Tensor) -> Tensor:
    """A^2 of each column of x against the normal law with that column's own mean and variance."""
    n = len(x)
    # NumPy's sort is several times faster than torch's on a CPU.
    ordered = torch.from_numpy(np.sort(x.T.contiguous().cpu().numpy())).double()
    scores = (ordered - ordered.mean(dim=1, keepdim=True)) / ordered.std(dim=1, keepdim=True)
    weights = torch.arange(1, 2 * n, 2, dtype=torch.float64) / n
    below, above = torch.special.log_ndtr(scores), torch.special.log_ndtr(-scores)
    statistics: Tensor = -n - below @ weights - above @ weights.flip(0)
    return statistics


def normality(x: Tensor) -> dict[str, float]:
    """Both tests on every column of x: the mean result, and the share of columns that pass."""
    statistics = anderson_darling(x).numpy()
    p_values = stats.normaltest(x.double().cpu().numpy()).pvalue
    return {
        "anderson_mean": float(statistics.mean()),
        "anderson_pass": float((statistics < ANDERSON_CRITICAL).mean()),
        "dagostino_mean": float(p_values.mean()),
        "dagostino_pass": float((p_values > DAGOSTINO_LEVEL).mean()),
    }


@register
class Gaussianity(Analyser):
    """Whether the embedding z, and u = z/|z|, look Gaussian.

    A true Gaussian passes each test on 95% of its coordinates. The tests gain power with the
    sample size: given thousands of samples they reject the exact sphere at d up to about 32.
    """

    name = "gaussianity"
    metrics = (
        Metric(
            "norm_cv",
            "sd|z| / mean|z|: the relative thickness of the shell.",
            Law("the chi law of an isotropic Gaussian", {"d": -0.5}, gaussian_norm_cv),
            headline=True,
        ),
        Metric(
            "excess_kurtosis",
            "Mean excess kurtosis of the coordinates of u.",
            Law("-6/(d + 2) on the uniform sphere", {"d": -1}, sphere_excess_kurtosis),
            headline=True,
        ),
        *(Metric(name, meaning.format("z")) for name, meaning in _NORMALITY.items()),
        *(Metric(f"unit_{name}", meaning.format("u")) for name, meaning in _NORMALITY.items()),
        Metric("normality_samples", "The sample size of the normality tests."),
    )

    inputs: Inputs = "augmented"
    """Embed augmented views, which the theorems are about, or clean samples."""

    def measure(self, subject: Subject) -> Findings:
        z = subject.embeddings(self.samples, self.inputs)
        findings = Findings({"norm_cv": norm_cv(z), "normality_samples": len(z)})
        try:
            findings.values |= normality(_varying(z))
            u = _varying(directions(z))
            findings.values["excess_kurtosis"] = excess_kurtosis(u)
            findings.values |= {f"unit_{name}": value for name, value in normality(u).items()}
        except Unmeasurable as reason:
            findings.notes.append(f"excess_kurtosis and normality tests are withheld: {reason}")
        return findings


def _varying(x: Tensor) -> Tensor:
    if not (x.double().std(dim=0) > 1e-5 * x.abs().amax(dim=0)).all():
        raise Unmeasurable("a coordinate of the embedding is constant, to rounding")
    return x
