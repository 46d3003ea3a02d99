"""How many dimensions the embedding uses, and whether it has collapsed."""

import dataclasses
import math
from typing import SupportsFloat

import numpy as np
from pydantic import Field
from torch.nn.functional import normalize

from cltheory_core.analysers import eigenvalues
from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.subject import Inputs, Subject
from cltheory_core.charts import Chart
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import COLLAPSED, FROM_ZERO, ZERO_TO_ONE, Law, Metric
from cltheory_core.notes import Note
from cltheory_core.part import register

_NULL = "its null: the value for an isotropic Gaussian"


@register
class Spectrum(Analyser):
    """The embedding's effective rank, the decay of its spectrum, and whether it has collapsed.

    Nothing is withheld: an embedding that is all zeros has rank 0 and spread 0, and has collapsed.
    """

    name = "spectrum"
    metrics = (
        Metric(
            COLLAPSED,
            "1 if embedding_spread is under least_spread (a point, or one direction), or "
            "effective_dimension is under least_dimension (a few dimensions). Otherwise 0.",
            range=ZERO_TO_ONE,
            is_pass_rate=True,
        ),
        Metric(
            "embedding_spread",
            "The total standard deviation of u, sqrt(1 - |E u|^2): 1 on the uniform sphere, and "
            "0 at a point.",
            goal="maximize",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "effective_dimension",
            "exp of the entropy of the shares of u's variance on its principal axes.",
            range=FROM_ZERO,
        ),
        Metric(
            "rankme",
            "RankMe: exp of the entropy of the normalised singular values of z, not centred.",
            Law(_NULL, given_by="null_rankme"),
            headline=True,
            goal="maximize",
            scale_set_by=("d",),
            range=FROM_ZERO,
        ),
        Metric(
            "null_rankme",
            "rankme of an isotropic Gaussian, at the same sample size and d.",
            range=FROM_ZERO,
        ),
        Metric(
            "alpha_req",
            "alpha-ReQ: the exponent with which the eigenvalues of z's covariance fall by rank.",
            Law(_NULL, given_by="null_alpha_req"),
            range=FROM_ZERO,
        ),
        Metric(
            "null_alpha_req",
            "alpha_req of an isotropic Gaussian, at the same sample size and d.",
            range=FROM_ZERO,
        ),
    )

    inputs: Inputs = "augmented"
    """Embed augmented views, or clean samples."""
    decay_ranks: int = Field(100, ge=2)
    """alpha_req is fitted to this many of the largest eigenvalues, but at most half the samples."""
    least_spread: float = Field(0.05, ge=0, le=1)
    """An embedding_spread below this counts as a collapse. The spread is the standard deviation of
    a coordinate of u, in units of the uniform sphere's 1/sqrt(d)."""
    least_dimension: float = Field(3.0, ge=0)
    """An effective_dimension below this counts as a collapse. The threshold is capped at half of
    the dimension that the problem allows. That is the minimum of d - 1, the input's size and, for
    an objective that trains on labels, the number of classes minus one (1 for a real target)."""

    def measure(self, subject: Subject) -> Findings:
        z = subject.embeddings(self.samples, self.inputs).double()
        (n, d), u = z.shape, normalize(z, dim=1, eps=1e-300)
        spread = float(u.var(dim=0, correction=0).sum().sqrt())
        dimension = eigenvalues.effective_count(eigenvalues.variances(u))
        collapse = self._collapse(spread, dimension, subject.config, d)
        variances, nulls = eigenvalues.variances(z), eigenvalues.gaussian_spectra(n - 1, d)
        fitted = min(self.decay_ranks, n // 2, d)
        values: dict[str, SupportsFloat] = {
            COLLAPSED: float(collapse is not None),
            "embedding_spread": spread,
            "effective_dimension": dimension,
            "rankme": eigenvalues.rankme(eigenvalues.second_moments(z)),
            "null_rankme": np.mean([*map(eigenvalues.rankme, eigenvalues.gaussian_spectra(n, d))]),
            "alpha_req": eigenvalues.decay_exponent(variances[:fitted]),
            "null_alpha_req": np.mean([*map(eigenvalues.decay_exponent, nulls[:, :fitted])]),
        }
        notes: list[Note | str] = [Note(text=collapse, kind="collapsed")] if collapse else []
        if zeros := int((variances[:fitted] == 0).sum()):
            notes.append(
                f"alpha_req is only a lower bound: {zeros} of the {fitted} eigenvalues that it "
                "is fitted to are 0, to rounding"
            )
        chart = _chart(variances, nulls.mean(axis=0))
        return Findings({name: float(value) for name, value in values.items()}, notes, [chart])

    def _collapse(self, spread: float, dimension: float, config: TrialConfig, d: int) -> str | None:
        if spread < self.least_spread:
            figure = f"embedding_spread is {spread:.2g}, under {self.least_spread:g}"
            return f"collapsed to a point or to one direction: {figure}"
        data, needed = config.dataset.info, d
        if config.objective.needs(dataclasses.replace(data, classes=None, regression=False)):
            # A network that is trained on the labels rightly keeps only what tells them apart.
            needed = 1 if data.regression else data.classes - 1 if data.classes else d
        least = min(self.least_dimension, min(d - 1, math.prod(data.shape), needed) / 2)
        if dimension < least:
            figure = f"effective_dimension is {dimension:.2f} of {d}, under {least:g}"
            return f"collapsed to a few dimensions: {figure}"
        return None


def _chart(variances: eigenvalues.Spectrum, null: eigenvalues.Spectrum) -> Chart:
    ranks = np.unique(np.geomspace(1, len(variances), 64).round().astype(int))
    shares = variances / (variances.sum() or 1)
    return Chart(
        title="Decay of the spectrum",
        x_label="rank",
        y_label="share of the variance",
        style="line",
        logarithmic=True,
        x=rounded(ranks),
        y=rounded(shares[ranks - 1].clip(min=eigenvalues.ROUNDING)),
        expected=rounded((null / null.sum())[ranks - 1].clip(min=eigenvalues.ROUNDING)),
        expected_label="isotropic Gaussian",
    )
