"""What a Gaussian fitted to the embedding is good for."""

from collections.abc import Iterator

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.second_dataset import auroc
from cltheory_core.analysers.subject import (
    Inputs,
    Subject,
    TrialSubject,
    Unavailable,
    Unmeasurable,
    outputs,
)
from cltheory_core.augmentations.contexts import finite_context
from cltheory_core.charts import Chart
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Samples
from cltheory_core.metrics import FROM_ZERO, ZERO_TO_ONE, Metric
from cltheory_core.notes import withheld
from cltheory_core.part import register
from cltheory_core.streams import normal, stream
from cltheory_core.theory.infonce import GaussianModel, logdet_bias

_SAMPLES_PER_DIMENSION = 4


@register
class FittedGaussian(Analyser):
    """Fits a Gaussian to z of training samples, and scores held-out samples and outliers by it.

    The outliers are Gaussian noise with the data's mean, per feature or image channel.
    """

    name = "gaussian_model"
    metrics = (
        Metric("gaussian_entropy", "Entropy of the fitted Gaussian, in nats."),
        Metric(
            "gaussian_log_likelihood",
            "Mean log density of held-out z under the fitted Gaussian, in nats.",
        ),
        Metric(
            "gaussian_kl",
            "The fitted Gaussian's KL divergence from the nearest N(0, s I), in nats.",
            goal="minimize",
            scale_set_by=("d",),
            range=FROM_ZERO,
        ),
        Metric(
            "ood_auroc",
            "The probability that an outlier has a larger Mahalanobis distance than a held-out "
            "sample.",
            goal="maximize",
            range=ZERO_TO_ONE,
        ),
    )

    inputs: Inputs = "augmented"
    """Embed augmented views, or clean samples. The outliers are treated in the same way."""
    outlier_scale: float = Field(1, gt=0, le=1000)
    """The outliers' standard deviation, as a multiple of the data's. At 1, the outliers of
    `gaussian` data have the same distribution as the data."""

    def lacks(self, config: TrialConfig) -> str | None:
        needed = _SAMPLES_PER_DIMENSION * config.training.d
        if min(self.samples, config.dataset.info.train_size or self.samples) < needed:
            return f"{needed} training samples for d = {config.training.d}"
        return super().lacks(config)

    def measure(self, subject: Subject) -> Findings:
        fitted = subject.embeddings(self.samples, self.inputs, "train")
        z = subject.embeddings(self.samples, self.inputs)
        try:
            model = GaussianModel.fit(fitted)
        except ValueError as reason:
            raise Unmeasurable(str(reason)) from None
        n, d = fitted.shape
        shortfall = -logdet_bias(n, d) / 2  # Of the entropy, because the covariance is estimated.
        scale = model.covariance.trace() + model.mean.square().sum()
        # The estimated mean is too long by tr(covariance) / n.
        inflation = -d / 2 * float(torch.log1p(-model.covariance.trace() / n / scale))
        values = {
            "gaussian_entropy": model.entropy() + shortfall,
            "gaussian_log_likelihood": float(model.log_likelihood(z).mean()),
            "gaussian_kl": model.kl_from_isotropic() - shortfall - inflation,
        }
        findings = Findings(values, charts=[_spectrum(model)])
        try:
            outliers = self._embedded_outliers(subject.in_trial("the network"))
        except Unavailable as reason:
            findings.notes.append(withheld(reason, "ood_auroc"))
        else:
            findings.values["ood_auroc"] = auroc(model.ood_score(z), model.ood_score(outliers))
        return findings

    def _embedded_outliers(self, subject: TrialSubject) -> Tensor:
        return subject.for_all_blocks(
            (self, subject.scored), lambda: outputs(subject.network, self._outliers(subject)).x
        )

    def _outliers(self, subject: TrialSubject) -> Iterator[Samples]:
        generator = stream(subject.config.seed, "outliers", subject.device)
        mean, sd, _ = subject.moments
        if self.inputs == "augmented" and finite_context(subject.config.augmentations):
            raise Unavailable("`inputs: clean`, because this context's views are training samples")
        for x, _ in subject.chunks(subject.scored, self.samples, views=0):
            noise = mean + self.outlier_scale * sd * normal(generator, *x.shape)
            if subject.config.dataset.info.is_image:
                noise.clamp_(0, 1)
            if self.inputs == "augmented":
                noise = subject.view(Samples(noise), generator)
            yield Samples(noise)


def _spectrum(model: GaussianModel) -> Chart:
    variances = torch.linalg.eigvalsh(model.covariance).flip(0).cpu()
    ranks = np.unique(np.linspace(1, len(variances), 64).round().astype(int))
    return Chart(
        title="Spectrum of z's covariance",
        x_label="rank",
        y_label="variance / mean variance",
        style="line",
        x=rounded(ranks),
        y=rounded((variances / variances.mean())[ranks - 1]),
        expected=[1] * len(ranks),
        expected_label="isotropic",
    )
