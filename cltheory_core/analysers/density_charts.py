"""A learned density beside the true one, in one or two dimensions."""

from __future__ import annotations

import torch
from torch import Tensor

from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.integration import LogDensity
from cltheory_core.charts import Chart, Picture

_CELLS = {1: 200, 2: 96}
_MARGIN = 0.15


def density_charts(learned: LogDensity, true: LogDensity | None, held_out: Tensor) -> list[Chart]:
    """As the model gives it, with no rescaling. Without `true`, a histogram stands for it."""
    if (d := held_out.shape[1]) not in _CELLS:
        return []
    low, high = held_out[: 1 << 20].quantile(held_out.new_tensor([0.001, 0.999]), dim=0)
    low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    if not (high > low).all():
        return []
    cells = _CELLS[d] if true else min(_CELLS[d], max(8, round(2 * len(held_out) ** (1 / (d + 1)))))
    edges = [torch.linspace(a, b, cells + 1).double() for a, b in zip(low, high, strict=True)]
    axes = [(edge[1:] + edge[:-1]) / 2 for edge in edges]
    grid = torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1).view(-1, d)
    if true:
        name, target = "true", true(grid).exp()
    else:
        counts = torch.histogramdd(held_out, edges).hist.flatten()
        name, target = "held-out", counts / len(held_out) / ((high - low) / cells).prod()
    if not (model := learned(grid).exp()).isfinite().all():
        return []
    if d == 2:
        reference = _map(target, axes, f"The {name} density")
        return [
            reference.model_copy(update={"of_data": True}),
            _map(model, axes, "Learned density"),
        ]
    return [
        Chart(
            title="Learned density",
            x_label="x",
            y_label="density",
            style="line",
            x=axes[0].tolist(),
            y=rounded(model),
            expected=rounded(target),
            expected_label=name,
        )
    ]


def _map(density: Tensor, axes: list[Tensor], title: str) -> Chart:
    peak = float(density.max()) or 1.0
    picture = Picture.of(density.view(len(axes[0]), -1).T[..., None] / peak)
    chart = picture.chart(title, axes[0].tolist(), axes[1].tolist())
    return chart.model_copy(update={"peak": peak, "x_label": "x1", "y_label": "x2"})
