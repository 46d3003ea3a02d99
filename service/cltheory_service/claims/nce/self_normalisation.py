import dataclasses
from collections.abc import Iterator

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, Tolerance
from cltheory_service.claims.checks import Check, against, level_check
from cltheory_service.claims.nce._base import NceClaim, has_truth

_A_LIMIT = "The claim is a limit in N, and the error may still fall: add a larger N."
_OUTSIDE = (
    "That refutes nothing: this model's family may not contain the data's distribution, and a "
    "network may be short of its optimum, or overfit. Try a larger N, more steps or another "
    "energy."
)


@register
class SelfNormalisation(NceClaim):
    """With no constraint on it, the learned c tends to log Z, so the model integrates to 1."""

    name = "self_normalisation"
    conditions = (
        "nce. The verdict rests on the largest N, and the others are reported. Refuting the "
        "claim needs a model whose family is known to contain the data's distribution, and an "
        "error that has stopped falling in N."
    )
    metrics = ("log_z_error",)

    tolerance: Tolerance = 0.05
    """How far c may lie from log Z, on average over seeds. That is about the error in the mass."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        if self.unconverged(evidence):
            return
        error = against("log_z_error", 0)
        *smaller, largest = (
            level_check("log_z_error", cell, error, self.tolerance, at={"N": n})
            for (n,), cell in evidence.cells.items()
        )
        yield from (dataclasses.replace(check, decisive=False) for check in smaller)
        unless = None
        if not smaller or largest.deviation.value < 0.9 * smaller[-1].deviation.value:
            unless = _A_LIMIT
        if not all(map(has_truth, evidence.outcomes)):
            unless = _OUTSIDE
        yield dataclasses.replace(largest, unless=unless, of_a_mean=True)
