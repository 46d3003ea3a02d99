"""Answers about a table of your own, with no service. They import neither torch nor Ray."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from cltheory_api.queries import Places, Ranges, written_axes, written_places, written_ranges
from cltheory_core.metrics import Goal
from cltheory_service.scaling.schemas import Comparison, Scaling

if TYPE_CHECKING:  # SciPy is slow to import, so the answers' code waits for the first question.
    import pandas as pd

    from cltheory_service.results.outcome import Outcome
    from cltheory_service.results.vocabulary import Vocabulary
    from cltheory_service.scaling.question import Question


def fit(
    frame: pd.DataFrame,
    metric: str,
    by: str | Sequence[str],
    *,
    series: str | Sequence[str] = (),
    seed: str | None = None,
    range: Ranges = None,
    predict: Places = None,
    floor: bool = False,
    best_over: str | None = None,
    best_by: str | None = None,
    goal: Goal | None = None,
) -> Scaling:
    """Fit a power law to a table of your own results, as `Client.scaling` does for a sweep.

    It needs no service. The confidence intervals cover only the variation between seeds.

    Args:
        frame: A DataFrame with a row for each run. A column `control.NAME`, if there is one, holds
            the values of the column `NAME` before training.
        metric: The column to fit, or an expression of columns such as `1 - accuracy`.
        by: The axes: one to three numeric columns, as in `"N"` or `["d", "N"]`.
        series: Columns, such as `method`, whose values each get a separate fit.
        seed: The column that numbers repeated runs. By default `seed`, if the table has one.
        range: The values of each axis to fit over, as in `{"N": (16, None)}`. The ends are
            included, and None leaves an end open.
        predict: Points at which to predict the metric, as in `[256]` for one axis or
            `[{"d": 256, "N": 64}]` for several.
        floor: Whether also to fit a + b x^c. This needs one axis and four points.
        best_over: A column, such as `learning_rate`, whose best value is used at each point.
        best_by: The column that decides which value is best. By default this is `metric`, which
            gives an optimistic result, so prefer a column of validation scores.
        goal: Whether to `minimize` or `maximize` that column. `best_over` requires it.

    Returns:
        A fit for each series. If a series cannot be fitted, its `fit` is None and `why_no_fit`
        says why.

    Raises:
        InvalidInput: If a column is unknown, an option is invalid, or two rows have the same
            configuration and seed.

    Example:
        >>> import pandas as pd
        >>> from cltheory import fit
        >>> runs = pd.DataFrame({"N": [16, 64, 256], "error": [0.4, 0.2, 0.1]})
        >>> round(fit(runs, "error", by="N").series[0].fit.exponents["N"].value, 6)
        -0.5
    """
    from cltheory_service.scaling.query import scaling
    from cltheory_service.scaling.question import read_question

    question = read_question(
        metric,
        written_axes(by),
        ranges=written_ranges(range),
        predictions=written_places(predict),
        floor=floor,
        best_over=best_over,
        best_by=best_by,
        goal=goal,
        names=_vocabulary(frame, [*written_axes(by).split(","), *_listed(series), best_over]),
    )
    return scaling(_outcomes(frame, question, _listed(series), seed), question)


def compare(
    frame: pd.DataFrame,
    metric: str,
    between: str,
    baseline: Any,
    by: str = "N",
    *,
    series: str | Sequence[str] = (),
    seed: str | None = None,
    range: Ranges = None,
    best_over: str | None = None,
    best_by: str | None = None,
    goal: Goal | None = None,
) -> Comparison:
    """Compare methods in a table of your own results, as `Client.compare` does for a sweep.

    It needs no service. Runs with the same seed are paired.

    Args:
        frame: A DataFrame with a row for each run.
        metric: The column to compare, or an expression of columns such as `1 - accuracy`.
        between: The column that names the methods.
        baseline: The value of `between` to compare the others with.
        by: The numeric column along which to compare.
        series: Further columns whose values each get a separate comparison.
        seed: The column that numbers repeated runs. By default `seed`, if the table has one.
        range: The values of `by` to fit over, as for `fit`.
        best_over: A column to tune separately for each method, as for `fit`.
        best_by: The column that decides which value is best, as for `fit`.
        goal: Whether to `minimize` or `maximize` that column. `best_over` requires it.

    Returns:
        Each method's mean minus the baseline's at each value of `by`. With several seeds, each
        difference has a 95% confidence interval.

    Raises:
        InvalidInput: If a column is unknown, an option is invalid, or two rows have the same
            configuration and seed.

    Example:
        >>> import pandas as pd
        >>> from cltheory import compare
        >>> runs = pd.DataFrame({"method": ["ours", "theirs"], "N": 64, "accuracy": [0.75, 0.5]})
        >>> compare(runs, "accuracy", "method", "theirs").series[0].points[0].difference
        0.25
    """
    from cltheory_service.scaling import comparison

    labels = [between, *_listed(series)]
    contrast = comparison.read_contrast(
        *(metric, between, baseline, by),
        ranges=written_ranges(range),
        best_over=best_over,
        best_by=best_by,
        goal=goal,
        names=_vocabulary(frame, [by, *labels, best_over]),
    )
    return comparison.compare(_outcomes(frame, contrast.question, labels, seed), contrast)


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [*names]


def _vocabulary(frame: pd.DataFrame, parameters: Iterable[str | None]) -> Vocabulary:
    """Any column may be a parameter. Each column of numbers that is not one is a metric."""
    from cltheory_service.results.table import numeric_columns
    from cltheory_service.results.vocabulary import Vocabulary

    numbers, named = numeric_columns(frame), {name.strip() for name in parameters if name}
    types = {name: float if name in numbers else str for name in map(str, frame.columns)}
    return Vocabulary([name for name in numbers if name not in named], types, registered=False)


def _outcomes(
    frame: pd.DataFrame, question: Question, labels: Sequence[str], seed: str | None
) -> list[Outcome]:
    from cltheory_service.results.table import read_table, unnamed_settings

    best = question.best
    parameters = dict.fromkeys([*question.by, *labels, *([best.parameter] if best else [])])
    metrics = dict.fromkeys([*question.metric.metrics, *(best.criterion.metrics if best else [])])
    outcomes = read_table(frame, [*parameters], [*metrics], seed).outcomes()
    notes = (*unnamed_settings(frame, [*parameters], [*metrics, seed or ""]),)
    return [dataclasses.replace(outcome, notes=notes) for outcome in outcomes]
