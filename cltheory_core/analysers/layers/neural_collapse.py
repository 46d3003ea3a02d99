"""NC1 to NC4 of the embedding."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.layers._classes import ClassGeometry
from cltheory_core.analysers.layers._shared import classifier_in
from cltheory_core.analysers.subject import Subject, Unmeasurable, check_classes
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Samples, Split
from cltheory_core.metrics import FROM_ZERO, ZERO_TO_ONE, Metric
from cltheory_core.notes import withheld
from cltheory_core.objectives.supervised import Supervised
from cltheory_core.part import register
from cltheory_core.theory import layers

_ROUNDING, _FEW = 1e-6, 5


def class_means(samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
    """The classes that are present, their means, and each sample less its own: on the CPU."""
    if samples.y is None:
        raise Unmeasurable("there are no labels")
    z, (present, rows) = samples.x.double().cpu(), samples.y.cpu().unique(return_inverse=True)
    means = z.new_zeros(len(present), z.shape[1]).index_add_(0, rows, z) / rows.bincount()[:, None]
    return present, means, z - means[rows]


@register
class NeuralCollapse(ClassGeometry):
    """How close the classes are to the corners of a simplex, and the classifier to the class means.

    Class means are centred on the mean of all class means. C is the number of classes, and S_W and
    S_B are the within-class and between-class covariances. Each metric is measured on clean
    held-out samples, and as `NAME:train` on the whole training split. NC3, NC4 and the error need
    an objective with a linear classifier.
    """

    name = "neural_collapse"
    metrics = (
        Metric(
            "nc1",
            "tr(S_W pinv S_B) / C: 0 once each class is one point.",
            headline=True,
            range=FROM_ZERO,
        ),
        Metric(
            "nc2_norms",
            "The standard deviation of the class means' lengths, divided by their mean length.",
            range=FROM_ZERO,
        ),
        Metric(
            "nc2_angles",
            "The mean of |cos + 1/(C - 1)| over pairs of class means.",
            range=FROM_ZERO,
        ),
        Metric(
            "nc3",
            "The distance between the classifier's weights and the class means, each of unit "
            "Frobenius norm. Unrelated ones give about 1.41.",
            range=FROM_ZERO,
        ),
        Metric(
            "nc4",
            "Fraction of samples where the classifier and the nearest training class mean "
            "disagree.",
            range=ZERO_TO_ONE,
            is_share=True,
        ),
        Metric(
            "classifier_error",
            "Fraction of samples that the objective's classifier gets wrong.",
            range=ZERO_TO_ONE,
            is_share=True,
        ),
    )

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        return any(isinstance(config.objective, Supervised) for config in configs)

    def measure_split(self, subject: Subject, split: Split, count: int) -> Findings:
        samples = subject.labelled_embeddings(split, count)
        present, means, residuals = class_means(samples)
        if len(present) < 2:
            raise Unmeasurable("the samples are all of one class")
        centred, findings = means - means.mean(dim=0), Findings()
        if len(samples.x) == len(present):
            findings.notes.append(withheld("no class has two samples", words="NC1 to NC3 are"))
        elif centred.norm() <= _ROUNDING * means.norm():
            findings.notes.append(withheld("the classes' means coincide", words="NC1 to NC3 are"))
        else:
            findings.values |= {
                "nc1": layers.within_over_between(residuals, centred),
                "nc2_norms": layers.norm_spread(centred),
                "nc2_angles": layers.angle_error(centred),
            }
        if findings.values and len(samples.x) < _FEW * len(present):
            findings.notes.append(f"with under {_FEW} samples to a class, nc1 comes out too low")
        if (classifier := classifier_in(subject)) is None or samples.y is None:
            return findings
        if findings.values:
            weights = classifier.weight.double().cpu()[present]
            findings.values["nc3"] = layers.duality_gap(weights, centred)
        size = subject.config.dataset.info.train_size or self.samples
        known, centres, _ = class_means(subject.labelled_embeddings("train", size))
        try:
            findings.notes += check_classes(subject, known, samples.y)
        except Unmeasurable as reason:
            findings.notes.append(withheld(reason, "nc4", "classifier_error"))
            return findings
        nearest = known[torch.cdist(samples.x.double().cpu(), centres).argmin(dim=1)]
        predicted = classifier(samples.x).argmax(dim=1).cpu()
        findings.values["nc4"] = float((predicted != nearest).double().mean())
        findings.values["classifier_error"] = float((predicted != samples.y.cpu()).double().mean())
        return findings
