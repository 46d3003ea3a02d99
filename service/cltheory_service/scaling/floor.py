"""The fit a + b x^c, for a metric that levels off."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize

from cltheory_core.metrics import Metric
from cltheory_service.scaling.fit import NoFit, PowerLaw, Turns
from cltheory_service.scaling.schemas import Estimate, FloorFit
from cltheory_service.scaling.seeds import Cells, Floats, Jackknife, one_sign

_EXPONENTS = np.linspace(-4, 4, 160)  # An even count leaves out 0, where a and b cannot be parted.
_LEAST_EXPONENT, _EVIDENT = 0.02, 0.05


class FloorLaw:
    """Least squares on one axis, of relative errors if the means have one sign. Raises `NoFit`."""

    def __init__(self, cells: Cells, metric: Metric) -> None:
        if len(cells) < 4:
            raise NoFit(f"it needs 4 points, and there are {len(cells)}")
        try:
            PowerLaw(["the axis"], cells, replace(metric, tends_to_zero=True)).check_one_way()
        except Turns:
            raise NoFit("the curve turns") from None
        except NoFit:
            pass
        self._jackknife = jackknife = Jackknife(cells.values())
        means, self._x = jackknife.means, np.array([x for (x,) in cells], dtype=float)
        if np.ptp(means) <= 1e-12 * np.abs(means).max():
            raise NoFit("the means are all equal")
        self._weights = 1 / np.abs(means) if one_sign(means) else np.ones_like(means)
        self._fits, self.notes = self._solve(means)[None], []
        """a, b and c, for each of the jackknife's rows."""
        try:
            fits = np.array([self._solve(row) for row in jackknife.rows])
            if not one_sign(fits[:, 2]):
                raise NoFit
            self._fits = fits
        except NoFit:
            self.notes.append("no interval for the floor: leaving out a seed loses the fit")
        a, b, c = self._fits[0]
        if (miss := np.abs(a + b * self._x**c - means).max() / np.ptp(means)) > _EVIDENT:
            self.notes.append(f"a point misses the fit with a floor by {miss:.0%} of their spread")
        if c > 0:
            self.notes.append("the fit with a floor has a positive exponent, so never levels off")

    def describe(self) -> FloorFit:
        a, b, c = (self._jackknife.uncertain(column).estimate() for column in self._fits.T)
        return FloorFit(floor=a, prefactor=b, exponent=c, range=(self._x.min(), self._x.max()))

    def predict(self, at: Sequence[float]) -> Estimate:
        a, b, c = self._fits.T
        return self._jackknife.uncertain(a + b * at[0] ** c).estimate()

    def _solve(self, means: Floats) -> Floats:
        """a and b are linear given c, so only c is searched: over a grid, and then finely."""
        scale = float(np.exp(np.log(self._x).mean()))

        def given(c: float) -> tuple[float, Floats]:
            basis = np.column_stack([np.ones_like(means), (self._x / scale) ** c])
            design, target = basis * self._weights[:, None], means * self._weights
            linear = np.linalg.lstsq(design, target)[0].astype(np.float64)
            return float(np.square(design @ linear - target).sum()), linear

        # For the whole grid at once: what each power explains, once the constant is taken out.
        powers = (self._x / scale) ** _EXPONENTS[:, None] * self._weights
        unit = self._weights / np.linalg.norm(self._weights)
        powers -= np.outer(powers @ unit, unit)
        explained = (powers @ (means * self._weights)) ** 2 / np.square(powers).sum(axis=1)
        nearest = int(np.argmax(explained))
        if nearest in (0, len(_EXPONENTS) - 1):
            raise NoFit("the best exponent lies beyond 4 either way, so the points do not fix it")
        bounds = _EXPONENTS[nearest - 1], _EXPONENTS[nearest + 1]
        options = {"xatol": 1e-9}
        c = optimize.minimize_scalar(lambda c: given(c)[0], bounds=bounds, options=options).x
        if abs(c) < _LEAST_EXPONENT:
            raise NoFit("the points follow a logarithm, which has no floor")
        a, b = given(c)[1]
        return np.array([a, b / scale**c, c])
