"""What the claims about the inside of a classifier share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import Field

from cltheory_core.configuration.objective_defaults import stored_objective
from cltheory_core.objectives.icon.objective import Icon
from cltheory_service.claims.base import Claim, Evidence
from cltheory_service.claims.checks import Check, Reading, derived, level_check, shortfall
from cltheory_service.results.outcome import Outcome


class ClassifierClaim(Claim):
    """A claim about a network that is trained to classify."""

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        return [o for o in super().among(outcomes) if _classifies(o.trial.parameters)]


class DepthClaim(ClassifierClaim):
    """A law of depth. It is about the training split, where there is one."""

    source = "Wang et al., arXiv 2311.02960"
    conditions = (
        "A classifier, on its training split if the data is stored. It is proved for deep_linear "
        "with squared_error and plain gradient descent on nearly orthonormal inputs."
    )
    if_contradicted = "The claim is proved only for deep linear networks on orthonormal inputs."
    analyser = "depth_laws"

    least_r2: float = Field(0.9, ge=0, lt=1)
    """The minimum R^2 of the fit across depths."""

    def fit_checks(
        self, evidence: Evidence, quantity: str, reading: Callable[[float], Reading], limit: float
    ) -> Iterator[Check]:
        """`metrics` are the fit's rate, of which `reading` is, and its R^2."""
        for (d,), cell in evidence.cells.items():
            split = ":train" if cell[0].on_stored_data else ""
            rate, r2 = (name + split for name in self.metrics)
            if any(rate not in outcome.values for outcome in cell):
                evidence.gaps.append(f"{rate} is withheld at d = {d}: the trials' notes say why")
                continue
            read, at = derived(rate, reading), {"d": d}
            yield level_check(quantity + split, cell, read, limit, at=at)
            limit_r2 = 1 - self.least_r2
            yield level_check(f"1 - {r2}", cell, shortfall(r2), limit_r2, at=at)


def _classifies(p: Mapping[str, Any]) -> bool:
    if isinstance(objective := stored_objective(p), Icon):
        return objective.sides[1] == "prototypes"
    return p["objective"] in ("supervised", "squared_error")
