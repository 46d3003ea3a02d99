"""From samples to charts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from torch import Tensor

from cltheory_core.charts import Chart

_QUANTILES, _BINS = 61, 48


def quantile_chart(values: Tensor, title: str) -> Chart:
    """The values, standardised, against the normal law."""
    scores = scipy.stats.zscore(values.double().cpu().numpy())
    reach = min(3.5, scipy.stats.norm.isf(5 / len(scores)))  # 5 values or more lie beyond each end.
    normal = np.linspace(-reach, reach, _QUANTILES)
    return Chart(
        title=title,
        x_label="normal quantile",
        y_label="sample quantile",
        style="points",
        x=rounded(normal),
        y=rounded(np.quantile(scores, scipy.stats.norm.cdf(normal))),
        expected=rounded(normal),
        expected_label="Gaussian",
    )


def histogram(
    values: Tensor, title: str, label: str, law: tuple[str, Callable[[Any], Any]] | None = None
) -> Chart:
    """A density. `law` is the name and the distribution function of the expected one."""
    samples = values.double().cpu().numpy()
    low, high = np.quantile(samples, [0.0005, 0.9995])
    edges = np.linspace(low - 1e-3, high + 1e-3, _BINS + 1)
    width = edges[1] - edges[0]
    return Chart(
        title=title,
        x_label=label,
        y_label="density",
        style="histogram",
        x=rounded(edges[:-1] + width / 2),
        y=rounded(np.histogram(samples, edges)[0] / len(samples) / width),
        expected=rounded(np.diff(law[1](edges)) / width) if law else None,
        expected_label=law[0] if law else "",
    )


def rounded(values: Any) -> list[float]:
    return [float(f"{value:.6g}") for value in values.tolist()]
