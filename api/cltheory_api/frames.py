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
    """How a column scales, as `Client.scaling` gives it for a sweep.

    `frame` has a row for each run. `metric` is a column, or an expression such as `1 - accuracy`.
    `by` names the axes, `series` the columns that separate series, and `seed` the column of
    repetitions, by default `seed`. The other options are those of `Client.scaling`.

    Raises `InvalidInput`, for example if two rows share a cell and a seed.

    >>> import pandas as pd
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
    """Each value of the column `between` against `baseline`, as `Client.compare` gives it.

    Runs of one seed are paired. The other arguments are those of `fit`. Raises `InvalidInput`.

    >>> import pandas as pd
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
