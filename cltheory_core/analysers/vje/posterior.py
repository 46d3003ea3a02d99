"""What VJE's posterior says: how sure it is, and what it finds strange."""

import math

from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.charting import histogram
from cltheory_core.analysers.second_dataset import DATASET_NAME, ReadsSecondDataset, auroc
from cltheory_core.analysers.subject import Subject, TrialSubject, Unmeasurable, outputs
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Dataset, Split
from cltheory_core.metrics import FROM_ZERO, ZERO_TO_ONE, Metric
from cltheory_core.objectives.vje import Vje, VjeLearner, sample
from cltheory_core.part import register
from cltheory_core.streams import normal, stream
from cltheory_core.theory import vje

_CHUNK = 64
_UNSEEN: dict[Split, Split] = {"validation": "unseen_validation", "test": "unseen_test"}


@register
class Posterior(ReadsSecondDataset):
    """Measures the posterior of a `vje` trial, on views of held-out samples.

    A clean sample's outlier score is the sum of the loss's likelihood terms, evaluated for its z
    under its own posterior mean.
    """

    name = "posterior"
    naming_option = "outliers"
    metrics = (
        Metric(
            "posterior_ood_auroc",
            "The probability that an outlier scores above a held-out sample. Given only where "
            "there are outliers: `unseen_classes`, or the analyser's `outliers`.",
            headline=True,
            goal="maximize",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "posterior_variance",
            "The posterior's variance, averaged over samples and coordinates.",
            range=FROM_ZERO,
        ),
        Metric(
            "posterior_kl",
            "The posterior's mean KL divergence from N(0, I), in nats.",
            range=FROM_ZERO,
        ),
        Metric(
            "mean_angle",
            "Mean angle between s of one view, drawn as in training, and the network's z of "
            "another, in radians. Unrelated vectors give about pi/2.",
            range=(0, math.pi),
        ),
        Metric(
            "attraction_ratio",
            "Mean of nu x variance, divided by the threshold 3(nu + d - 1)/(d - 2) past which "
            "views repel. A sample's variance is the harmonic mean over its coordinates.",
            range=FROM_ZERO,
        ),
    )

    outliers: str = Field("", pattern=DATASET_NAME)
    """A second data set, whose held-out samples are the outliers. By default the outliers are the
    trial's `unseen_classes`, if it has any. An upload is stored as NAME@HASH, which fixes its
    content."""

    def lacks(self, config: TrialConfig) -> str | None:
        if not isinstance(config.objective, Vje):
            return "the vje objective"
        shape = config.dataset.info.shape
        if (second := self.second(config)) and second.info.shape != shape:
            return f"outliers of shape {shape}, and those of {second.label} are {second.info.shape}"
        return super().lacks(config)

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial("the network")
        if not isinstance(learner := subject.learner, VjeLearner):
            raise Unmeasurable("there is no inference network")
        z = subject.embedded_pairs(self.samples)
        (mu, var), options = learner.inference(z), learner.options
        generator = stream(subject.config.seed, "analysis", subject.device)
        noise = subject.for_all_blocks(
            (self.name, subject.scored), lambda: normal(generator, *mu.shape)
        )
        noise = subject.kept(noise, subject.scored, self.samples)
        s = sample(mu, var, noise if options.samples else None)
        angles = vje.angle(z.flip(1), s).flatten()
        values = {
            "posterior_variance": var,
            "posterior_kl": vje.kl_from_prior(mu, var),
            "mean_angle": angles,
        }
        if options.likelihood == "factorised" and options.jacobian:
            ratio = vje.attraction_ratio(options.angular(var), float(options.nu))
            values["attraction_ratio"] = ratio
        findings = Findings({name: float(each.double().mean()) for name, each in values.items()})
        if angles.isfinite().all():
            findings.charts.append(histogram(angles, "From s to the other view's z", "angle"))
        if (outliers := self.outlier_embeddings(subject)) is not None:
            typical = subject.embeddings(self.samples, "clean")
            scores = (options.misfit(one, *learner.inference(one)) for one in (typical, outliers))
            findings.values["posterior_ood_auroc"] = auroc(*scores)
        return findings

    def outlier_embeddings(self, subject: TrialSubject) -> Tensor | None:
        """z of clean samples, or None if the trial has no outliers."""
        if second := self.second(subject.config):
            return self._of_second(subject, second)
        if subject.config.training.unseen_classes:
            unseen = _UNSEEN.get(subject.scored, "unseen")
            return subject.labelled_embeddings(unseen, self.samples).x
        return None

    def _of_second(self, subject: TrialSubject, second: Dataset) -> Tensor:
        def work() -> tuple[Tensor, Tensor | None]:
            generator = stream(subject.config.seed, "outliers", subject.device)
            source = second.open(subject.device)
            blocks = source.blocks(subject.scored, self.samples, generator.clone_state())
            chunks = source.chunks(subject.scored, self.samples, _CHUNK, generator)
            return outputs(subject.network, chunks).x, blocks

        z, blocks = subject.for_all_blocks((self.name, "outliers", subject.scored), work)
        return z if blocks is None or subject.left_out is None else z[blocks != subject.left_out]
