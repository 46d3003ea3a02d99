"""Power laws through means over seeds, and how far each can be trusted."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

from cltheory_core.metrics import Metric
from cltheory_service.scaling.schemas import Exponent, Fit, LackOfFit, LocalSlope, Trend
from cltheory_service.scaling.seeds import Cells, Floats, Jackknife, Uncertain, one_sign

OF_SIZE = "the means are negative, and the exponents are those of their size"
_LEVEL = 0.05
_NEGLIGIBLE, _EVIDENT = 0.01, 0.1  # Residuals: too small to matter, and too large to need a test.
_LAST_LEVELS = 4
_STRAIGHT, _SETTLED = 0.005, 0.02  # Changes of the slope, for each doubling of the axis.
_TURN, _LEAST_ERROR = 0.02, 1e-3


class NoFit(ValueError):
    """The message says why."""


class Turns(NoFit):
    """The curve both rises and falls, as no power law does, with a floor or without."""


class PowerLaw:
    """Least squares of log|mean| on the log of each axis. Raises `NoFit`."""

    def __init__(self, axes: Sequence[str], cells: Cells, metric: Metric) -> None:
        if len(cells) <= len(axes):
            raise NoFit(f"it needs {len(axes) + 1} points, and there are {len(cells)}")
        self._axes, self._places = axes, np.array(list(cells), dtype=float)
        self._design = np.column_stack([np.ones(len(cells)), np.log(self._places)])
        check_identifiable(axes, self._design)
        self._jackknife = jackknife = Jackknife(cells.values())
        self._ceiling, self.notes = metric.range[1], [*jackknife.notes]
        if not one_sign(jackknife.means):
            raise NoFit("the means change sign or are zero, which no power law does")
        self._sign = math.copysign(1, jackknife.means[0])
        if self._sign < 0:
            if not metric.tends_to_zero:
                raise NoFit(
                    "the means are negative, so have no logarithm, and only a floor can fit"
                )
            self.notes.append(OF_SIZE)
        rows = jackknife.rows
        if not one_sign(rows):
            rows = rows[:1]
            self.notes += ["no interval: leaving out a seed changes a mean's sign; run more seeds"]
        self._solve, self._logs = np.linalg.pinv(self._design), np.log(np.abs(rows))

    def exponent(self, axis: str) -> Uncertain:
        return self._combination(self._solve[1 + self._axes.index(axis)])

    def bend(self, axis: str) -> Uncertain | None:
        """The slope's change for a doubling, from a parabola through the last four values."""
        curvature = self._leading_term(axis, 2, _LAST_LEVELS)
        return None if curvature is None else self._combination(curvature * 2 * math.log(2))

    def trend(self, axis: str) -> Trend:
        if (change := self.bend(axis)) is None:
            return "unknown"
        if change.sign() and abs(change.value) > _STRAIGHT:
            return "bending"
        ends = change.interval() or (math.inf,)
        # What rises towards a ceiling has to bend sooner or later.
        must_bend = self._ceiling < math.inf and self.exponent(axis).sign() == self._sign
        # Lines that bend in opposite ways would pass for straight together.
        each = (self._leading_term(axis, 2, _LAST_LEVELS, line) for line in self._lines(axis)[1].T)
        own = [2 * math.log(2) * float(self._logs[0] @ one) for one in each if one is not None]
        return (
            "settled" if max(map(abs, (*ends, *own))) <= _SETTLED and not must_bend else "unknown"
        )

    def describe(self) -> tuple[Fit, list[str]]:
        """The fit, and what limits it. Raises `NoFit` if the curve turns."""
        self.check_one_way()
        notes, logs, r2, lack = [*self.notes], self._logs[0], None, None
        if math.prod(len(set(values)) for values in self._places.T) > len(logs):
            notes.append(
                "the grid has gaps, so a bend along one axis can show in another's exponent"
            )
        if len(self._design) == len(self._solve):
            notes.append(
                "the fit passes through every point, so cannot show that a power law holds"
            )
        else:
            lack = self._lack_of_fit()
            notes += _lack_note(lack, of_error=bool(self._scales().min() < 1))
            if np.ptp(logs) > 1e-12:
                r2 = float(1 - np.var(self._residuals(logs)) / np.var(logs))
        fit = Fit(
            exponents={axis: self._exponent(axis) for axis in self._axes},
            prefactor=self._sign * math.exp(min(self._solve[0] @ logs, 700)),
            r2=r2,
            lack_of_fit=lack,
        )
        return fit, notes

    def check_one_way(self) -> None:
        for axis in self._axes:
            self._check_one_way(axis)

    def _exponent(self, axis: str) -> Exponent:
        values, last = self._places[:, self._axes.index(axis)], self._leading_term(axis, 1, 2)
        return Exponent(
            **dict(self.exponent(axis).estimate()),
            range=(values.min(), values.max()),
            last_slope=None if last is None else self._combination(last).estimate(),
            trend=self.trend(axis),
        )

    def _leading_term(
        self, axis: str, degree: int, levels: int, only: Floats | int = 1
    ) -> Floats | None:
        """The weights that give a polynomial's top coefficient, on the axis's last values."""
        x, lines = self._lines(axis)
        design = np.column_stack([lines, *(x**power for power in range(1, degree + 1))])
        design *= (only * np.isin(x, np.unique(x)[-levels:]))[:, None]
        if np.linalg.matrix_rank(design, 1e-9) == np.linalg.matrix_rank(design[:, :-1], 1e-9):
            return None
        return np.asarray(np.linalg.pinv(design, 1e-11)[-1])

    def _lines(self, axis: str) -> tuple[Floats, Floats]:
        """The axis's logarithm, and a column for each setting of the other axes."""
        index = self._axes.index(axis)
        x, others = np.log(self._places[:, index]), np.delete(self._places, index, axis=1)
        return x - x.max(), (others[:, None] == np.unique(others, axis=0)).all(axis=2).astype(float)

    def _check_one_way(self, axis: str) -> None:
        x, lines = self._lines(axis)
        levels = x[:, None] == np.unique(x)
        design = np.column_stack([levels, lines])
        if np.linalg.matrix_rank(design) < design.shape[1] - 1:  # Its values cannot be compared.
            return
        effects = np.linalg.pinv(design, 1e-11)[: levels.shape[1]]
        heights = effects @ self._logs[0]
        for sign, word in ((1, "highest"), (-1, "lowest")):
            top = int(np.argmax(sign * heights))
            if not 0 < top < len(heights) - 1:
                continue
            feet = np.argmin(sign * heights[:top]), top + np.argmin(sign * heights[top:])
            legs = [self._combination(sign * (effects[top] - effects[foot])) for foot in feet]
            unit = float(self._scales()[levels[:, top]].mean())
            if all(
                leg.value > _TURN * unit and leg.sign() if leg.interval() else leg.value > _EVIDENT
                for leg in legs
            ):
                at = f"{axis} = {self._places[levels[:, top], self._axes.index(axis)][0]:g}"
                advice = "read the local slopes, or fit a range"
                raise Turns(f"the curve turns, and is {word} in size at {at}; {advice}")

    def _scales(self) -> Floats:
        """What a miss is a share of, over the mean. Near a ceiling that is the room under it."""
        means = np.abs(self._jackknife.means)
        return np.minimum(1, np.maximum(self._ceiling - means, _LEAST_ERROR) / means)

    def _lack_of_fit(self) -> LackOfFit:
        """The residuals' size against their own noise, by repeated-measures analysis of variance.

        The noise need not be alike in every cell, so the degrees of freedom are Box's: those that
        its covariance shows. From few seeds they come out low, which errs towards no alarm.
        """
        every, p_value = self._residuals(self._logs), None
        residuals, terms = every[0], self._jackknife.deviations(every)
        if terms is not None and np.abs(residuals).max() > 1e-9:
            gram = (noise := np.vstack(terms)) @ noise.T
            p_value = 0.0
            if (variance := np.trace(gram)) > 1e-24:
                freedom = variance**2 / np.square(gram).sum()
                ratio = residuals @ residuals / variance
                p_value = float(stats.f.sf(ratio, freedom, freedom * (self._jackknife.seeds - 1)))
        misses = np.abs(np.expm1(residuals.clip(max=700))) / self._scales()
        return LackOfFit(largest_residual=float(misses.max()), p_value=p_value)

    def _residuals(self, logs: Floats) -> Floats:
        return np.asarray(logs - logs @ self._solve.T @ self._design.T)

    def _combination(self, weights: Floats) -> Uncertain:
        return self._jackknife.uncertain(self._logs @ weights)


def fit_power_law(
    axes: Sequence[str], cells: Cells, metric: Metric
) -> tuple[Fit | None, list[str]]:
    """The fit, and why it or anything in it is missing."""
    try:
        return PowerLaw(axes, cells, metric).describe()
    except NoFit as reason:
        return None, [f"no fit: {reason}"]


def local_slopes(axes: Sequence[str], cells: Cells, metric: Metric) -> Iterator[LocalSlope]:
    """Between neighbours along each axis, where a power law can pass through both."""
    for index, axis in enumerate(axes):
        lines = defaultdict(list)
        for at in sorted(cells):
            lines[at[:index] + at[index + 1 :]].append(at)
        for held, line in lines.items():
            for low, high in itertools.pairwise(line):
                try:
                    law = PowerLaw([axis], {(at[index],): cells[at] for at in (low, high)}, metric)
                except NoFit:
                    continue
                yield LocalSlope(
                    **dict(law.exponent(axis).estimate()),
                    axis=axis,
                    between=(low[index], high[index]),
                    at=dict(zip([other for other in axes if other != axis], held, strict=True)),
                )


def check_identifiable(axes: Sequence[str], design: Floats) -> None:
    for axis, column in zip(axes, design.T[1:], strict=True):
        if np.ptp(column) == 0:
            raise NoFit(f"{axis} has only one value")
    if np.linalg.matrix_rank(design, tol=1e-9) < design.shape[1]:
        raise NoFit(f"{' and '.join(axes)} move together (are collinear); ask for one of them")


def _lack_note(lack: LackOfFit, *, of_error: bool) -> list[str]:
    misses = f"a point misses the power law by {lack.largest_residual:.0%}"
    misses += " of its error rate" if of_error else ""
    advice = "read the local slopes, or fit a range or a floor"
    if lack.p_value is not None and lack.p_value < _LEVEL and lack.largest_residual > _NEGLIGIBLE:
        return [f"lack of fit: {misses}, beyond noise; {advice}"]
    if lack.largest_residual > _EVIDENT:
        return [f"possible lack of fit: {misses}, but noise cannot be ruled out"]
    return []
