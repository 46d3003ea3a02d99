"""What VJE's posterior says: how sure it is, and what it finds strange."""

from collections.abc import Iterator

from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.charting import histogram
from cltheory_core.analysers.second_dataset import AgainstOutliers, auroc
from cltheory_core.analysers.subject import Subject, Unmeasurable, outputs
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Samples
from cltheory_core.metrics import Metric
from cltheory_core.objectives.vje import Vje, VjeLearner, sample
from cltheory_core.part import register
from cltheory_core.streams import normal, stream
from cltheory_core.theory import vje


@register
class Posterior(AgainstOutliers):
    """Reads the inference network of a `vje` trial, on views of held-out samples.

    A clean sample's outlier score is the loss's likelihood terms, for its z against its own mu.
    """

    name = "posterior"
    metrics = (
        Metric(
            "posterior_ood_auroc",
            "The chance that an outlier scores above a held-out sample. Given only where there "
            "are outliers: `unseen_classes`, or the analyser's `outliers`.",
            headline=True,
            goal="maximize",
        ),
        Metric("posterior_variance", "The posterior's variance, averaged over coordinates too."),
        Metric("posterior_kl", "Its mean KL divergence from N(0, I), in nats."),
        Metric(
            "mean_angle",
            "Mean angle between s of one view, drawn as in training, and the network's z of "
            "another, in radians. Unrelated vectors give about pi/2.",
        ),
        Metric(
            "attraction_ratio",
            "Mean of nu x variance, over the threshold 3(nu + d - 1)/(d - 2) past which views "
            "repel. A sample's variance is the harmonic mean over its coordinates.",
        ),
    )

    def lacks(self, config: TrialConfig) -> str | None:
        return super().lacks(config) if isinstance(config.objective, Vje) else "the vje objective"

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial("the network")
        if not isinstance(learner := subject.learner, VjeLearner):
            raise Unmeasurable("there is no inference network")
        pairs = outputs(subject.network, subject.chunks(subject.scored, self.samples, views=2)).x
        z = pairs.unflatten(0, (-1, 2))
        (mu, var), options = learner.inference(z), learner.options
        generator = stream(subject.config.seed, "analysis", subject.device)
        s = sample(mu, var, normal(generator, *mu.shape) if options.samples else None)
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
        if (outliers := self.outlier_chunks(subject)) is not None:
            typical = subject.chunks(subject.scored, self.samples, views=0)
            scores = (_scores(learner, chunks) for chunks in (typical, outliers))
            findings.values["posterior_ood_auroc"] = auroc(*scores)
        return findings


def _scores(learner: VjeLearner, chunks: Iterator[Samples]) -> Tensor:
    z = outputs(learner.network, chunks).x
    return learner.options.misfit(z, *learner.inference(z))
