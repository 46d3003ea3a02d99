"""Compression within classes and discrimination between them, from layer to layer."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.layers._classes import ClassGeometry
from cltheory_core.analysers.layers._shared import (
    FROZEN_BATCH,
    WeightLayer,
    at_layer,
    is_frozen,
    watching,
    written_out,
)
from cltheory_core.analysers.subject import NonFiniteOutput, Subject, Unmeasurable
from cltheory_core.charts import Chart
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Split
from cltheory_core.encoders.base import Network
from cltheory_core.encoders.deep_linear import DeepLinear
from cltheory_core.metrics import FROM_ZERO, ZERO_TO_ONE, Metric
from cltheory_core.notes import Note, withheld
from cltheory_core.part import register
from cltheory_core.theory.layers import Line, discrimination, fit_line

_ROUNDING = 1e-12  # Of a scatter, as a share of the mean square.
_BATCH, _MOST_SUMS = 128, 1 << 27
CENTRED_INPUTS = (
    "standardising centres each feature, which spreads the first depths' class means apart: "
    "for the law of discrimination, set dataset.standardise: false"
)


class ClassScatter:
    """Running sums of one representation, so that no sample of it is kept."""

    def __init__(self, classes: int, width: int, device: torch.device) -> None:
        self._sums = torch.zeros(classes, width, dtype=torch.double, device=device)
        self._counts, self._squares = self._sums.new_zeros(classes), self._sums.new_zeros(())

    def add(self, h: Tensor, labels: Tensor) -> None:
        self._counts.index_add_(0, labels, self._counts.new_ones(len(labels)))
        self._sums.index_add_(0, labels, h := h.double())
        self._squares += h.square().sum()

    def figures(self) -> tuple[float, float]:
        """tr S_W / tr S_B, and the discrimination. NaN where either is lost in rounding."""
        counts, sums, total = self._counts.cpu(), self._sums.cpu(), float(self._squares)
        if not math.isfinite(total):
            raise NonFiniteOutput
        counts, sums = counts[counts > 0], sums[counts > 0]
        if len(counts) < 2:
            raise Unmeasurable("the samples are all of one class")
        means = sums / counts[:, None]
        within = total - float(counts @ means.square().sum(dim=1))
        between = float(counts @ (means - sums.sum(dim=0) / counts.sum()).square().sum(dim=1))
        resolved = min(within, between) > _ROUNDING * total
        return within / between if resolved else math.nan, discrimination(means)


def representations(network: Network, x: Tensor) -> dict[str, Tensor]:
    """Each distinct input of a weight layer, in order and by the layer's name, and then z."""
    seen: dict[str, list[Tensor]] = defaultdict(list)
    originals: list[Tensor] = []

    def see(name: str, _: WeightLayer, h: Tensor, __: Tensor) -> None:
        if not any(h is other for other in originals):  # As a shortcut's is.
            originals.append(h)
            seen[name].append(h.flatten().clone())

    with watching(network, see):
        z = network(x)
    return {name: torch.cat(parts) for name, parts in seen.items()} | {"": z.flatten()}


def sample_widths(network: Network, sample: Tensor) -> dict[str, int]:
    """Of the `representations` that are of samples, as a table of position biases is not."""
    one, two = (representations(network, torch.cat([sample] * count)) for count in (1, 2))
    return {name: len(h) for name, h in one.items() if len(two.get(name, ())) == 2 * len(h)}


@register
class DepthLaws(ClassGeometry):
    """How compact and how separated the classes are at each depth, from the input to the embedding.

    The input is at depth 0. `NAME:layer2` is at depth 2, after two weight layers and their
    nonlinearities. A feature map is treated as one vector. Each metric is measured on clean
    held-out samples, and as `NAME:train` on the training split. S_W and S_B are the within-class
    and between-class covariances.
    """

    name = "depth_laws"
    metrics = (
        Metric(
            "compression",
            "tr S_W / tr S_B. Without a depth in its name, it is measured on the embedding.",
            range=FROM_ZERO,
        ),
        Metric(
            "discrimination",
            "1 minus the largest cosine between two uncentred class means.",
            range=(0, 2),
        ),
        Metric(
            "compression_ratio",
            "The factor by which a layer multiplies the compression, from a geometric fit.",
            headline=True,
            range=FROM_ZERO,
        ),
        Metric(
            "compression_r2",
            "R^2 of the fit that gives compression_ratio, in logarithms. It is 0 if nothing "
            "changes.",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "discrimination_slope",
            "How much each layer adds to the discrimination, from a linear fit.",
        ),
        Metric(
            "discrimination_r2",
            "R^2 of the fit that gives discrimination_slope. It is 0 if nothing changes.",
            range=ZERO_TO_ONE,
        ),
    )

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        return any(isinstance(config.encoder, DeepLinear) for config in configs)

    def measure(self, subject: Subject) -> Findings:
        findings, dataset = super().measure(subject), subject.config.dataset
        if dataset.standardises_inputs and not dataset.info.is_image:
            findings.notes.append(Note(text=CENTRED_INPUTS, kind="outside_theory"))
        return findings

    def measure_split(self, subject: Subject, split: Split, count: int) -> Findings:
        subject = subject.in_trial("the network")
        network = subject.for_all_blocks("written out", lambda: written_out(subject.network))
        widths = sample_widths(network, next(subject.chunks(split, count, views=0)).x[:1])
        classes = subject.config.dataset.info.classes or 0
        if classes * sum(widths.values()) > _MOST_SUMS:
            raise Unmeasurable(
                f"the means of {classes} classes at every layer take too much memory"
            )
        scatters = [ClassScatter(classes, width, subject.device) for width in widths.values()]
        size = FROZEN_BATCH if is_frozen(network) else _BATCH
        for chunk in subject.chunks(split, count, views=0):
            if chunk.y is None:
                raise Unmeasurable("there are no labels")
            for x, labels in zip(chunk.x.split(size), chunk.y.split(size), strict=True):
                found = representations(network, x)
                for scatter, name in zip(scatters, widths, strict=True):
                    scatter.add(found[name].view(len(x), -1), labels)
        figures = torch.tensor([scatter.figures() for scatter in scatters], dtype=torch.double)
        return depth_findings(*figures.T)


def depth_findings(compression: Tensor, separation: Tensor) -> Findings:
    findings, depths = Findings(), torch.arange(len(compression), dtype=torch.double)
    for name, values in (("compression", compression), ("discrimination", separation)):
        findings.values[name] = float(values[-1])
        findings.values |= {at_layer(name, i): value for i, value in enumerate(values.tolist())}
    if geometric := fit_line(depths, compression.log10()):
        ratio = 10**geometric.slope
        findings.values |= {"compression_ratio": ratio, "compression_r2": geometric.r2}
    if line := fit_line(depths, separation):
        findings.values |= {"discrimination_slope": line.slope, "discrimination_r2": line.r2}
    if not (geometric and line):
        findings.notes.append(
            withheld("it needs a value at 3 depths or more", words="a fit by depth is")
        )
    charted = [
        ("Compression", "log10(tr S_W / tr S_B)", compression.log10(), geometric),
        ("Discrimination", "1 - largest cosine", separation, line),
    ]
    findings.charts = [_chart(*one) for one in charted if one[2].isfinite().all()]
    return findings


def _chart(title: str, label: str, values: Tensor, fit: Line | None) -> Chart:
    depths = torch.arange(len(values), dtype=torch.double)
    return Chart(
        title=title,
        x_label="depth",
        y_label=label,
        style="marked",
        x=depths.tolist(),
        y=rounded(values),
        expected=rounded(fit.intercept + fit.slope * depths) if fit else None,
        expected_label="fit",
    )
