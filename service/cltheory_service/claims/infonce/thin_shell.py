import contextlib
from collections.abc import Iterator

from cltheory_core.part import register
from cltheory_core.theory.infonce import gaussian_norm_cv
from cltheory_service.claims.base import Evidence, InfoNceClaim, Tolerance
from cltheory_service.claims.checks import Check, against, exponent_check, level_check
from cltheory_service.scaling.fit import NoFit, PowerLaw
from cltheory_service.scaling.sample import by_seed


@register
class ThinShell(InfoNceClaim):
    """|z| concentrates as a Gaussian's does: norm_cv follows the chi law, about (2d)^-1/2."""

    name = "thin_shell"
    if_contradicted = "The shell may still be thin: InfoNCE itself puts no constraint on |z|."
    metrics = ("norm_cv",)

    tolerance: Tolerance = 0.2
    """How far norm_cv may lie from the chi law, either way, as a share of it."""
    exponent: Tolerance = 0.1
    """How far its exponent in d may lie from the chi law's on the same 3 or more values of d."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        cells = evidence.cells
        law = {at: {0: gaussian_norm_cv(int(at[0]))} for at in cells}
        for (d,), cell in cells.items():
            chi = law[(d,)][0]
            reading = against("norm_cv", chi)
            yield level_check(
                "norm_cv", cell, reading, self.tolerance * chi, at={"d": d}, two_sided=True
            )
        if len(cells) >= 3:
            trained = by_seed(cells, lambda outcome: outcome.values["norm_cv"]) or {}
            before = by_seed(cells, lambda outcome: outcome.control.get("norm_cv"))
            expected = PowerLaw(["d"], law).exponent("d").value
            with contextlib.suppress(NoFit):  # Then a norm_cv is 0, and has failed above.
                yield exponent_check(
                    "norm_cv", "d", trained, before, expected, self.exponent, two_sided=True
                )
