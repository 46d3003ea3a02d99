"""What the claims about noise-contrastive estimation share."""

import dataclasses
from collections.abc import Iterator, Sequence

from cltheory_core.analysers.nce.density import CONVERGED, TO_CONVERGE
from cltheory_service.claims.base import Claim, Evidence
from cltheory_service.claims.checks import Check, exponent_check
from cltheory_service.claims.optimum import short_of_optimum
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.grouping import varies
from cltheory_service.scaling.sample import by_seed


class NceClaim(Claim):
    """A claim about the noise-contrastive estimator, which is the loss's exact minimum."""

    source = "Gutmann and Hyvarinen, JMLR 13 (2012)"
    analyser = "density"
    axis = "N"

    def obstacle(self, outcome: Outcome) -> str | None:
        decays = outcome.trial.parameters["weight_decay"]
        return "with weight decay, training does not seek the loss's minimum" if decays else None

    def unconverged(self, evidence: Evidence) -> bool:
        """If so, it says that as a gap: such trials can neither bear out nor refute the claim."""
        outcomes = evidence.outcomes
        if late := sum(o.values.get("distance_to_optimum", 0) > CONVERGED for o in outcomes):
            share = f"{late} of {len(outcomes)} trials"
            evidence.gaps.append(f"{share} have not converged: {TO_CONVERGE}")
        return bool(late)

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        if found := next((c for o in evidence.outcomes for c in o.trial.cautions), None):
            return f"That refutes nothing, because {found}."
        return short_of_optimum([o for o in cell if "distance_to_optimum" not in o.values])


class NceErrorClaim(NceClaim):
    """One about the parameters' mean squared error, along an axis that the sweep varies."""

    metrics = ("parameter_mse",)

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        known = [o for o in super().among(outcomes) if o.trial.state != "finished" or has_truth(o)]
        return known if any(map(has_truth, known)) and varies(self.axis, known) else []

    def exponent(
        self, evidence: Evidence, expected: float, tolerance: float, *, two_sided: bool = False
    ) -> Iterator[Check]:
        """Of the error along the axis, unless there is a gap."""
        if len(evidence.cells) < 2 or evidence.tied:
            evidence.gaps.append(f"it takes two values or more of {self.axis}, and of that alone")
        elif not self.unconverged(evidence):
            (metric,), cells = self.metrics, evidence.cells
            trained = by_seed(cells, lambda outcome: outcome.values[metric]) or {}
            before = by_seed(cells, lambda outcome: outcome.control.get(metric))
            check = exponent_check(
                metric, self.axis, trained, before, expected, tolerance, two_sided=two_sided
            )
            yield dataclasses.replace(check, of_a_mean=True)


def has_truth(outcome: Outcome) -> bool:
    return "parameter_mse" in outcome.values
