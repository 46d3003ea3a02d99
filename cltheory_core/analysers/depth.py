"""Compression within classes and discrimination between them, from layer to layer."""

from __future__ import annotations

import math
from collections import defaultdict

import torch
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.by_layer import at_layer
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.class_geometry import ClassGeometry
from cltheory_core.analysers.subject import NonFiniteOutput, Subject, Unmeasurable
from cltheory_core.analysers.weight_layers import (
    FROZEN_BATCH,
    WeightLayer,
    is_frozen,
    watching,
    written_out,
)
from cltheory_core.charts import Chart
from cltheory_core.data.base import Split
from cltheory_core.encoders.base import Network
from cltheory_core.metrics import Metric
from cltheory_core.registry import register
from cltheory_core.theory.collapse import discrimination
from cltheory_core.theory.relations import Line, fit_line

_ROUNDING = 1e-12  # Of a scatter, as a share of the mean square.
_BATCH = 128


class ClassScatter:
    """Running sums of one representation, so that no sample of it is kept."""

    def __init__(self, classes: int, like: Tensor) -> None:
        self._counts = like.new_zeros(classes, dtype=torch.double)
        self._sums = like.new_zeros(classes, like.shape[1], dtype=torch.double)
        self._squares = like.new_zeros((), dtype=torch.double)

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


def representations(network: Network, x: Tensor) -> list[Tensor]:
    """Each distinct input of a weight layer, in order, and then z. A sample's is one row."""
    seen: dict[str, list[Tensor]] = defaultdict(list)
    originals: list[Tensor] = []

    def see(name: str, _: WeightLayer, h: Tensor, __: Tensor) -> None:
        if not any(h is other for other in originals):  # As a shortcut's is.
            originals.append(h)
            seen[name].append(h.clone())

    with watching(network, see):
        z = network(x)
    hidden = (torch.cat(parts) for parts in seen.values())
    return [h.reshape(len(x), -1) for h in (*hidden, z) if len(h) % len(x) == 0]


@register
class DepthLaws(ClassGeometry):
    """Follows the classes from the input, at depth 0, through each weight layer to the embedding.

    `NAME:layer2` is at depth 2, after that many layers and their nonlinearities, and a feature map
    counts whole. Each metric is of clean held-out samples, and with `:train` of the training split.
    """

    name = "depth_laws"
    metrics = (
        Metric("compression", "tr S_W / tr S_B. With no depth in its name, it is the embedding's."),
        Metric("discrimination", "1 less the largest cosine between two uncentred class means."),
        Metric(
            "compression_ratio",
            "The factor by which a layer multiplies the compression, from a geometric fit.",
            headline=True,
        ),
        Metric("compression_r2", "R^2 of that fit, in logarithms. It is 0 if nothing changes."),
        Metric("discrimination_slope", "What a layer adds to the discrimination, from a line."),
        Metric("discrimination_r2", "R^2 of that line. It is 0 if nothing changes."),
    )

    def measure_split(self, subject: Subject, split: Split, count: int) -> Findings:
        network = subject.once("written out", lambda: written_out(subject.network))
        classes, size = subject.config.dataset.info.classes or 0, _BATCH
        size = FROZEN_BATCH if is_frozen(network) else size
        scatters: list[ClassScatter] = []
        for chunk in subject.chunks(split, count, views=0):
            if chunk.y is None:
                raise Unmeasurable("there are no labels")
            for x, labels in zip(chunk.x.split(size), chunk.y.split(size), strict=True):
                found = representations(network, x)
                scatters = scatters or [ClassScatter(classes, h) for h in found]
                for scatter, h in zip(scatters, found, strict=True):
                    scatter.add(h, labels)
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
        findings.notes.append("a fit by depth is withheld: it needs a value at 3 depths or more")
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
