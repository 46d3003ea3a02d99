"""The answers to scaling queries. These shapes are public: add to them, and never change them."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

from cltheory_core.metrics import Goal

Interval = tuple[float, float]
Trend: TypeAlias = Literal["settled", "bending", "unknown"]


class Answer(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Estimate(Answer):
    value: float
    ci: Interval | None
    """95%, by the jackknife. It covers seed noise, and that of stored held-out samples."""


class Exponent(Estimate):
    """The slope in logarithms over a range of an axis. It need not be the asymptotic one."""

    range: Interval
    last_slope: Estimate | None
    """Between the two largest values of the axis."""
    trend: Trend
    """Whether the last slopes have settled or still bend. `unknown` if the points cannot tell."""


class LackOfFit(Answer):
    largest_residual: float
    """The most that a mean is off, as a share of the fit, or of an accuracy's error."""
    p_value: float | None
    """The chance of such residuals from noise alone, if the power law holds."""


class Fit(Answer):
    """mean = prefactor x the product of each axis to its exponent."""

    exponents: dict[str, Exponent]
    prefactor: float
    r2: float | None
    """In logarithms. Null where the fit has no freedom left, or nothing to explain."""
    lack_of_fit: LackOfFit | None = None
    """Null where the fit has no freedom left."""


class FloorFit(Answer):
    """mean = floor + prefactor x the axis to the exponent."""

    floor: Estimate
    prefactor: Estimate
    exponent: Estimate
    range: Interval


class LocalSlope(Estimate):
    """The exponent between two neighbouring points."""

    axis: str
    between: tuple[float, float]
    at: dict[str, float]
    """The other axes' values."""
    theory: float | None = None


class Prediction(Answer):
    at: dict[str, float]
    mean: float | None
    ci: Interval | None
    """It covers noise, and a bend like the one that the nearest points show."""
    withheld: str | None = None
    """Why `mean` and `ci` are null, if they are."""
    theory: float | None = None


class ScalingPoint(Answer):
    """One configuration's mean over seeds. It also holds its value of each axis, of `best_over`,
    and of what they tie."""

    model_config = ConfigDict(extra="allow")

    mean: float
    ci: Interval | None
    """95%. It covers seed noise, and that of stored held-out samples."""
    seeds: int
    control: float | None
    """The mean of the same trials before training."""
    theory: float | None
    in_fit: bool = True
    """False outside `range`, and where an axis is 0."""
    converged: int | None = None
    """How many of its seeds have. Null where that was not measured."""
    ties: list[float] = []
    """The other values of `best_over` that are not clearly worse than the one chosen."""

    def at(self, axis: str) -> float:
        return float((self.model_extra or {})[axis])


class Theory(Answer):
    statement: str
    exponents: dict[str, float]
    """Asymptotic."""
    exponents_on_grid: dict[str, float]
    """The same fit to the exact prediction on the same points: the one to compare a measurement
    with."""

    def expected(self, axis: str) -> float | None:
        return self.exponents_on_grid.get(axis, self.exponents.get(axis))


class OptimumPoint(Answer):
    at: dict[str, float]
    value: float | None = None
    ci: Interval | None = None
    """95%. It covers noise, and the error of interpolating between the values that were tried."""
    withheld: str | None = None
    """Why `value` and `ci` are null, if they are."""


class OptimumLaw(Answer):
    """The best value of a parameter = prefactor x the product of each axis to its exponent."""

    parameter: str
    points: list[OptimumPoint] = []
    exponents: dict[str, Estimate] = {}
    """Empty if too few optima were found."""
    prefactor: float | None = None
    notes: list[str] = []


class Series(Answer):
    """Trials that agree in everything but the seed and the axes asked for."""

    fixed: dict[str, Any]
    points: list[ScalingPoint]
    fit: Fit | None
    control_fit: Fit | None
    """The same fit before training. Null also where the controls differ in sign."""
    floor_fit: FloorFit | None = None
    """Only if asked for."""
    optimum: OptimumLaw | None = None
    """Only with `best_over`."""
    local_slopes: list[LocalSlope] = []
    predictions: list[Prediction] = []
    held_fixed: Literal["steps", "samples", "neither"] | None = None
    """Which length of training is the same at each N. Null unless N is an axis."""
    theory: Theory | None
    excluded: dict[str, int]
    """Trials that are left out, by their state. `unmeasured` ones finished without this metric."""
    notes: list[str]
    collapse: str | None = None
    """The one of its notes that names the trials that collapsed."""
    why_no_fit: str | None = None
    """The one of its notes that says why it has no fit."""

    def fitted(self, at: Mapping[str, float]) -> float | None:
        """The curve that figures draw, with the floor if one was fitted. It is no prediction."""
        if floor := self.floor_fit:
            (x,) = at.values()
            return floor.floor.value + floor.prefactor.value * math.pow(x, floor.exponent.value)
        if self.fit is None:
            return None
        powers = (math.pow(at[axis], e.value) for axis, e in self.fit.exponents.items())
        return self.fit.prefactor * math.prod(powers)


class Choice(Answer):
    """How each point's value of a parameter was chosen."""

    parameter: str
    criterion: str
    goal: Goal

    @property
    def sentence(self) -> str:
        return f"Each {self.parameter} was chosen to {self.goal} {self.criterion}."


class Scaling(Answer):
    """Power-law fits of a metric against one or more parameters, with one fit for each series.

    \f
    `Client.scaling`, `Study.scaling` and `cltheory.fit` return one. Jupyter displays it as HTML.

    Attributes:
        metric: The metric or expression that was fitted.
        by: The axes of the fit.
        series: An entry for each group of trials that differ only in the seed and the axes. Each
            has its shared settings (`fixed`), the means over seeds (`points`), the `fit`, the same
            fit before training (`control_fit`), the `theory`, any `predictions`, and `notes`.
        best_over: The parameter that was tuned at each point and how, or None.
        notes: Remarks on the result as a whole.
        swept: The parameters that the specs sweep.

    Example:
        >>> import pandas as pd
        >>> from cltheory import fit
        >>> runs = pd.DataFrame({"N": [16, 64, 256], "error": [0.4, 0.2, 0.1]})
        >>> law = fit(runs, "error", by="N").series[0].fit
        >>> round(law.prefactor, 6), round(law.exponents["N"].value, 6)
        (1.6, -0.5)
    """

    metric: str
    by: list[str]
    best_over: Choice | None = None
    series: list[Series]
    notes: list[str]
    swept: list[str] = []
    """The parameters that the specs sweep."""

    def save(
        self,
        file: str | os.PathLike[str],
        title: str | None = None,
        *,
        names: Mapping[str, str] | None = None,
        heatmap: bool = False,
    ) -> Path:
        """Save the result as a figure, as LaTeX tables or as CSV.

        Args:
            file: Where to save it. The extension chooses a figure (.pdf, .png or .svg), tables
                (.tex) or the plotted numbers (.csv). Missing folders are created.
            title: The title of the figure or the tables.
            names: Your own labels for metrics, axes and values, as in `{"err": "test error"}`.
            heatmap: Whether to draw the figure as a heat map. This needs two axes.

        Returns:
            The path of the saved file.

        Raises:
            InvalidInput: If the extension is unknown, or a heat map does not have two axes.
        """
        from cltheory_service.figures.files import save

        return save(self, file, title, heatmap=heatmap, names=names)

    def _repr_html_(self) -> str:
        from cltheory_service.tables.notebook import answer_html

        return answer_html(self)


class ComparisonPoint(Answer):
    """One value of the axis, which it also holds."""

    model_config = ConfigDict(extra="allow")

    difference: float
    """The series' mean less the baseline's."""
    ci: Interval | None
    """95%, paired by seed and by held-out sample."""
    seeds: int
    """Of the side that has fewer."""
    control: float | None
    """The same difference before training."""

    def at(self, axis: str) -> float:
        return float((self.model_extra or {})[axis])


class Crossing(Estimate):
    """A value of the axis at which the difference changes sign, beyond noise."""

    rising: bool
    """Whether the series passes from below the baseline to above it."""


class ComparisonSeries(Answer):
    """One series against its baseline."""

    fixed: dict[str, Any]
    """Its own settings, with its value of `between`."""
    differs: dict[str, tuple[Any, Any]]
    """Whatever else differs: its own value, and then the baseline's. Null where one has none."""
    points: list[ComparisonPoint]
    exponent_difference: Estimate | None
    """Its exponent less the baseline's, over the points that both have."""
    change: Estimate | None
    """The difference at the last point minus that at the first."""
    crossings: list[Crossing]
    own: Series
    baseline: Series
    notes: list[str]


class Comparison(Answer):
    """The differences in a metric between each value of a parameter and a baseline value.

    \f
    `Client.compare`, `Study.compare` and `cltheory.compare` return one. Jupyter displays it as
    HTML.

    Attributes:
        metric: The metric or expression that was compared.
        between: The parameter whose values were compared, or `sweep`.
        baseline: The value of `between` that the others were compared with.
        by: The axis along which they were compared.
        series: An entry for each series other than the baseline's. Its `points` each have a
            `difference` (its mean minus the baseline's) and a 95% `ci`. `change` is the last
            difference minus the first, `exponent_difference` compares the two power laws, and
            `crossings` are where the difference changes sign.
        best_over: The parameter that was tuned at each point and how, or None.
        notes: Remarks on the result as a whole.
        swept: The parameters that the specs sweep.

    Example:
        >>> import pandas as pd
        >>> from cltheory import compare
        >>> runs = pd.DataFrame({"method": ["ours", "theirs"], "N": 64, "accuracy": [0.75, 0.5]})
        >>> series = compare(runs, "accuracy", between="method", baseline="theirs").series[0]
        >>> series.fixed["method"], series.points[0].difference
        ('ours', 0.25)
    """

    metric: str
    between: str
    baseline: Any
    by: str
    best_over: Choice | None = None
    series: list[ComparisonSeries]
    notes: list[str]
    swept: list[str] = []
    """The parameters that the specs sweep."""

    def save(
        self,
        file: str | os.PathLike[str],
        title: str | None = None,
        *,
        names: Mapping[str, str] | None = None,
    ) -> Path:
        """Save the comparison as a figure, as LaTeX tables or as CSV.

        Args:
            file: Where to save it. The extension chooses a figure (.pdf, .png or .svg), tables
                (.tex) or the plotted numbers (.csv). Missing folders are created.
            title: The title of the figure or the tables.
            names: Your own labels for metrics, axes and values, as in `{"err": "test error"}`.

        Returns:
            The path of the saved file.

        Raises:
            InvalidInput: If the extension is unknown.
        """
        from cltheory_service.figures.files import save

        return save(self, file, title, names=names)

    def _repr_html_(self) -> str:
        from cltheory_service.tables.notebook import answer_html

        return answer_html(self)


class RelationPoint(Answer):
    """One configuration's means over seeds: x of `against`, and y of `metric`."""

    config: dict[str, Any]
    """Its values of the parameters that vary in the series."""
    x: float
    y: float
    x_ci: Interval | None
    y_ci: Interval | None
    control_x: float | None
    control_y: float | None
    seeds: int


class Correlation(Answer):
    """Across configurations."""

    pearson: Estimate
    spearman: float
    p_value: float
    """Two-sided: the chance of such a Spearman correlation if the points were paired at random."""


class RelationSeries(Answer):
    fixed: dict[str, Any]
    varying: list[str]
    """The parameters across which the points are pooled. Any of them may drive both metrics."""
    points: list[RelationPoint]
    correlation: Correlation | None
    control_correlation: Correlation | None
    excluded: dict[str, int]
    notes: list[str]
    collapse: str | None = None
    """The one of its notes that names the trials that collapsed."""


class Relation(Answer):
    """The correlation of one metric with another across configurations.

    \f
    `Client.relation` and `Study.relation` return one. Jupyter displays it as HTML.

    Attributes:
        metric: The metric or expression on the y axis.
        against: The metric or expression on the x axis.
        series: An entry for each data set, way of measuring, and value of the `within` parameters.
            Each has the configurations' means over seeds (`points`), the parameters in which they
            differ (`varying`), their `correlation`, and the same correlation before training
            (`control_correlation`).
        notes: Remarks on the result as a whole.
        swept: The parameters that the specs sweep.

    Example:
        >>> import cltheory
        >>> grid = {"encoder": "linear", "d": [4, 8, 16], "steps": 20}
        >>> spec = {"parameters": grid, "seeds": 3, "analysers": {"spectrum": {"samples": 512}}}
        >>> study = cltheory.run(spec, progress=False)
        >>> series = study.relation("alpha_req", against="rankme").series[0]
        >>> series.varying, len(series.points)
        (['d'], 3)
    """

    metric: str
    against: str
    series: list[RelationSeries]
    notes: list[str]
    swept: list[str] = []
    """The parameters that the specs sweep."""

    def _repr_html_(self) -> str:
        from cltheory_service.tables.notebook import answer_html

        return answer_html(self)


class Ranked(Answer):
    config: dict[str, Any]
    """Its values of the parameters that vary in the sweep."""
    mean: float
    ci: Interval | None
    seeds: int
    control: float | None
    reported: float | None
    """The mean of the ranking's `reported` metric."""
    trials: list[str]
    ties_with_best: bool = False
    """Whether it is not clearly worse than the first, seed for seed."""


class Ranking(Answer):
    """A sweep's configurations by their mean over seeds, best first."""

    metric: str
    goal: Goal
    reported: str | None
    """For a metric on validation data, the same on data that took no part in the choice."""
    configurations: list[Ranked]
    notes: list[str]
    collapse: str | None = None
    """The one of its notes that names the trials that collapsed."""

    def _repr_html_(self) -> str:
        from cltheory_service.tables.notebook import answer_html

        return answer_html(self)
