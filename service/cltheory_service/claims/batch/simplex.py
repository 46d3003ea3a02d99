import dataclasses
from collections.abc import Iterator, Sequence

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, Tolerance
from cltheory_service.claims.batch._base import ROUNDING, FreeVectorsClaim
from cltheory_service.claims.checks import Check, against, level_check
from cltheory_service.results.outcome import Outcome


@register
class Simplex(FreeVectorsClaim):
    """N free vectors reach a regular simplex's loss if d >= N - 1, and stay above it otherwise."""

    name = "simplex"
    source = "Lu and Steinerberger 2022"
    conditions = (
        "The table encoder, under infonce, ntxent, or clip at a fixed temperature. The sweep "
        "needs at least one d of N - 1 or more."
    )
    metrics = ("table_loss", "least_table_loss")

    tolerance: Tolerance = 1e-4
    """How far the loss may lie from the simplex's, where d allows one."""

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        softmax = ("infonce", "ntxent", "clip")
        return [o for o in super().among(outcomes) if o.trial.parameters["objective"] in softmax]

    def obstacle(self, outcome: Outcome) -> str | None:
        learned = outcome.trial.parameters.get("clip.learn_temperature")
        return "the claim is about a fixed temperature" if learned else None

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        read, least = against(*self.metrics), {}
        for (d,), cell in evidence.cells.items():
            least[d] = cell[0].trial.parameters["N"] - 1
            check = level_check("table_loss", cell, read, self.tolerance, at={"d": d})
            if d >= least[d]:
                yield dataclasses.replace(check, one_sided=False)
            else:
                yield dataclasses.replace(check, tolerance=0, at_least=True)
                if abs(check.deviation.value) < ROUNDING:
                    near = f"at d = {d} the loss is within rounding of the simplex's"
                    evidence.gaps.append(f"{near}: raise the temperature")
        if all(d < needed for d, needed in least.items()):
            evidence.gaps.append(f"a simplex takes d = {least[max(least)]} or more: run that too")
