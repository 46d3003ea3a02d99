import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from cltheory_core.part import register
from cltheory_service.claims.advice import Advice
from cltheory_service.claims.base import Evidence, Tolerance
from cltheory_service.claims.checks import Check, against, exponent_check, level_check
from cltheory_service.claims.infonce._limit import LimitClaim
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.fit import NoFit
from cltheory_service.scaling.sample import by_seed

_NO_FALL = Advice(
    "The claim is a limit in d, and norm_cv is not seen to fall: run a larger d too.", larger="d"
)


@register
class ThinShell(LimitClaim):
    """|z| concentrates: norm_cv tends to 0 as d grows.

    The paper assumes this, and names no rate. Its own networks have 0.08 to 0.09.
    """

    name = "thin_shell"
    if_contradicted = "It is the paper's assumption: InfoNCE itself puts no constraint on |z|."
    metrics = ("norm_cv",)

    tolerance: Tolerance = 0.1
    """The largest norm_cv that counts as thin."""
    exponent: Tolerance = 0.1
    """How far under 0 the exponent of norm_cv must be, between the two largest d."""

    def checks_at(self, d: int, cell: Sequence[Outcome]) -> list[Check]:
        return [level_check("norm_cv", cell, against("norm_cv", 0), self.tolerance, at={"d": d})]

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        yield from super().checks(evidence)
        last = dict([*evidence.cells.items()][-2:])
        if len(last) < 2:
            evidence.notes.append("one d shows how thin the shell is, and not whether it thins")
        trained = by_seed(last, lambda outcome: outcome.values["norm_cv"]) or {}
        before = by_seed(last, lambda outcome: outcome.control.get("norm_cv"))
        with contextlib.suppress(NoFit):  # There is one d, or a norm_cv is 0.
            fall = exponent_check(
                "norm_cv", "d", trained, before, -2 * self.exponent, self.exponent
            )
            yield dataclasses.replace(fall, unless=_NO_FALL)
