import dataclasses
from collections.abc import Iterator

from cltheory_core.registry import register
from cltheory_service.claims.base import Evidence, Tolerance
from cltheory_service.claims.checks import Check, against, level_check
from cltheory_service.claims.estimation import NceClaim

_STILL_FALLING = "The claim is a limit in N, and the error is still falling: run a larger N."


@register
class SelfNormalisation(NceClaim):
    """With no constraint on it, the learned c tends to log Z, so the model integrates to 1."""

    name = "self_normalisation"
    conditions = "nce. The largest N decides, and the others are reported."
    if_contradicted = (
        "The theory needs a model that holds the truth, noise that covers the data, and a large N: "
        "a network can overfit a small one."
    )
    metrics = ("log_z_error",)

    tolerance: Tolerance = 0.05
    """How far c may lie from log Z, on average over seeds. That is about the error in the mass."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        if self.unconverged(evidence):
            return
        error = against("log_z_error", 0)
        *smaller, largest = (
            level_check("log_z_error", cell, error, self.tolerance, at={"N": n}, one_sided=True)
            for (n,), cell in evidence.cells.items()
        )
        yield from (dataclasses.replace(check, decisive=False) for check in smaller)
        falling = smaller and largest.deviation.value < 0.9 * smaller[-1].deviation.value
        yield dataclasses.replace(
            largest, unless=_STILL_FALLING if falling else None, of_a_mean=True
        )
