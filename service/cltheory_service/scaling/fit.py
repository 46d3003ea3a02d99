"""Power laws through means over seeds, and a + b x^c for a metric that levels off."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import optimize, stats

from cltheory_service.scaling.schemas import Estimate, Fit, FloorFit, LackOfFit, LocalSlope
from cltheory_service.scaling.seeds import Cells, Floats, Jackknife, Uncertain, one_sign

_LEVEL = 0.05
_NEGLIGIBLE, _EVIDENT = 0.01, 0.1  # Residuals: too small to matter, and too large to need a test.


class NoFit(ValueError):
    """The message says why."""


class PowerLaw:
    """Least squares of log|mean| on the log of each axis. Raises `NoFit`."""

    def __init__(self, axes: Sequence[str], cells: Cells) -> None:
        if len(cells) <= len(axes):
            raise NoFit(f"it needs {len(axes) + 1} points, and there are {len(cells)}")
        self._axes = axes
        self._design = np.column_stack([np.ones(len(cells)), np.log(list(cells))])
        _check_identifiable(axes, self._design)
        self._jackknife = jackknife = Jackknife(cells.values())
        if not one_sign(jackknife.means):
            raise NoFit("the means change sign or are zero, which no power law does")
        self._sign = math.copysign(1, jackknife.means[0])
        self._solve, self._logs = np.linalg.pinv(self._design), np.log(np.abs(jackknife.means))
        self._left_out: Floats | None = None
        self.notes = [*jackknife.notes]
        if jackknife.left_out is not None and one_sign(jackknife.left_out):
            self._left_out = np.log(np.abs(jackknife.left_out))
        elif jackknife.left_out is not None:
            self.notes += ["no interval: leaving out a seed changes a mean's sign; run more seeds"]

    def exponent(self, axis: str) -> Uncertain:
        return self._combination(self._solve[1 + self._axes.index(axis)])

    def predict(self, at: Sequence[float]) -> Estimate:
        log = self._combination(np.array([1, *np.log(at)]) @ self._solve)
        ends = sorted(map(self._from_log, log.interval() or ()))
        return Estimate(value=self._from_log(log.value), ci=(ends[0], ends[1]) if ends else None)

    def describe(self) -> tuple[Fit, list[str]]:
        """The fit, and what limits it."""
        notes, r2, lack = [*self.notes], None, None
        if len(self._design) == len(self._solve):
            notes.append(
                "the fit passes through every point, so cannot show that a power law holds"
            )
        else:
            lack = self._lack_of_fit()
            notes += _lack_note(lack)
            if np.ptp(self._logs) > 1e-12:
                r2 = float(1 - np.var(self._residuals(self._logs)) / np.var(self._logs))
        fit = Fit(
            exponents={axis: self.exponent(axis).estimate() for axis in self._axes},
            prefactor=self._from_log(self._solve[0] @ self._logs),
            r2=r2,
            lack_of_fit=lack,
        )
        return fit, notes

    def _lack_of_fit(self) -> LackOfFit:
        """The residuals' size against their own noise, by repeated-measures analysis of variance.

        The noise need not be alike in every cell, so the degrees of freedom are Box's: those that
        its covariance shows. From few seeds they come out low, which errs towards no alarm.
        """
        residuals, p_value = self._residuals(self._logs), None
        if self._left_out is not None and np.abs(residuals).max() > 1e-9:
            noise = self._residuals(self._left_out)
            noise -= noise.mean(axis=0)
            gram = noise @ noise.T * (len(noise) - 1) / len(noise)
            p_value = 0.0
            if (variance := np.trace(gram)) > 1e-24:
                freedom = variance**2 / np.square(gram).sum()
                ratio = residuals @ residuals / variance
                p_value = float(stats.f.sf(ratio, freedom, freedom * (self._jackknife.seeds - 1)))
        largest = float(np.abs(np.expm1(residuals.clip(max=700))).max())
        return LackOfFit(largest_residual=largest, p_value=p_value)

    def _residuals(self, logs: Floats) -> Floats:
        return np.asarray(logs - logs @ self._solve.T @ self._design.T)

    def _combination(self, weights: Floats) -> Uncertain:
        replicates = None if self._left_out is None else self._left_out @ weights
        return self._jackknife.uncertain(float(self._logs @ weights), replicates)

    def _from_log(self, log: float) -> float:
        return self._sign * math.exp(min(log, 700))


def fit_power_law(axes: Sequence[str], cells: Cells) -> tuple[Fit | None, list[str]]:
    """The fit, and why it or anything in it is missing."""
    try:
        return PowerLaw(axes, cells).describe()
    except NoFit as reason:
        return None, [f"no fit: {reason}"]


def local_slopes(axes: Sequence[str], cells: Cells) -> Iterator[LocalSlope]:
    """Between neighbours along each axis, where their means have one sign."""
    for index, axis in enumerate(axes):
        lines = defaultdict(list)
        for at in sorted(cells):
            lines[at[:index] + at[index + 1 :]].append(at)
        for held, line in lines.items():
            for low, high in itertools.pairwise(line):
                try:
                    law = PowerLaw([axis], {(at[index],): cells[at] for at in (low, high)})
                except NoFit:
                    continue
                yield LocalSlope(
                    **dict(law.exponent(axis).estimate()),
                    axis=axis,
                    between=(low[index], high[index]),
                    at=dict(zip([other for other in axes if other != axis], held, strict=True)),
                )


def _check_identifiable(axes: Sequence[str], design: Floats) -> None:
    for axis, column in zip(axes, design.T[1:], strict=True):
        if np.ptp(column) == 0:
            raise NoFit(f"{axis} has only one value")
    if np.linalg.matrix_rank(design, tol=1e-9) < design.shape[1]:
        raise NoFit(f"{' and '.join(axes)} move together (are collinear); ask for one of them")


def _lack_note(lack: LackOfFit) -> list[str]:
    misses = f"a point misses the power law by {lack.largest_residual:.0%}"
    advice = "read the local slopes, or fit a range or a floor"
    if lack.p_value is not None and lack.p_value < _LEVEL and lack.largest_residual > _NEGLIGIBLE:
        return [f"lack of fit: {misses}, beyond seed noise; {advice}"]
    if lack.largest_residual > _EVIDENT:
        return [f"possible lack of fit: {misses}, but there are too few seeds to rule out noise"]
    return []


_EXPONENTS = np.linspace(-4, 4, 160)  # An even count leaves out 0, where a and b cannot be parted.
_LEAST_EXPONENT = 0.02


class FloorLaw:
    """Least squares on one axis, of relative errors if the means have one sign. Raises `NoFit`."""

    def __init__(self, cells: Cells) -> None:
        if len(cells) < 4:
            raise NoFit(f"it needs 4 points, and there are {len(cells)}")
        self._jackknife = jackknife = Jackknife(cells.values())
        means, self._x = jackknife.means, np.array([x for (x,) in cells], dtype=float)
        if np.ptp(means) <= 1e-12 * np.abs(means).max():
            raise NoFit("the means are all equal")
        self._weights = 1 / np.abs(means) if one_sign(means) else np.ones_like(means)
        self._best = self._solve(means)
        self._replicates: Floats | None = None
        self.notes = []
        if jackknife.left_out is not None:
            try:
                self._replicates = np.array([self._solve(row) for row in jackknife.left_out])
                if not one_sign(np.append(self._replicates[:, 2], self._best[2])):
                    raise NoFit
            except NoFit:
                self._replicates = None
                self.notes.append("no interval for the floor: leaving out a seed loses the fit")
        if self._best[2] > 0:
            self.notes.append("the fit with a floor has a positive exponent, so never levels off")

    def describe(self) -> FloorFit:
        floor, prefactor, exponent = (
            self._jackknife.uncertain(
                value, None if self._replicates is None else self._replicates[:, index]
            ).estimate()
            for index, value in enumerate(self._best)
        )
        return FloorFit(floor=floor, prefactor=prefactor, exponent=exponent)

    def predict(self, at: Sequence[float]) -> Estimate:
        def curve(parameters: Floats) -> Floats:
            a, b, c = parameters.T
            return np.asarray(a + b * at[0] ** c)

        replicates = None if self._replicates is None else curve(self._replicates)
        return self._jackknife.uncertain(float(curve(self._best)), replicates).estimate()

    def _solve(self, means: Floats) -> Floats:
        """a and b are linear given c, so only c is searched: over a grid, and then finely."""
        scale = float(np.exp(np.log(self._x).mean()))

        def given(c: float) -> tuple[float, Floats]:
            basis = np.column_stack([np.ones_like(means), (self._x / scale) ** c])
            design, target = basis * self._weights[:, None], means * self._weights
            linear = np.linalg.lstsq(design, target)[0].astype(np.float64)
            return float(np.square(design @ linear - target).sum()), linear

        nearest = int(np.argmin([given(c)[0] for c in _EXPONENTS]))
        if nearest in (0, len(_EXPONENTS) - 1):
            raise NoFit("the best exponent lies beyond 4 either way, so the points do not fix it")
        bounds = _EXPONENTS[nearest - 1], _EXPONENTS[nearest + 1]
        options = {"xatol": 1e-9}
        c = optimize.minimize_scalar(lambda c: given(c)[0], bounds=bounds, options=options).x
        if abs(c) < _LEAST_EXPONENT:
            raise NoFit("the points follow a logarithm, which has no floor")
        a, b = given(c)[1]
        return np.array([a, b / scale**c, c])
