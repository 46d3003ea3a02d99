from collections.abc import Iterator, Sequence
from statistics import fmean

from cltheory_core.analysers.gupa.allocation import NONLINEAR
from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, GupaClaim, Tolerance
from cltheory_service.claims.checks import Check, level_check, paired, shortfall
from cltheory_service.results.outcome import Outcome

_INFONCE, _GUPA = "euclidean_infonce", "gupa"
_AS_GOOD = 0.02  # Of the gain in training.
_NO_ONE_SOLUTION = (
    "Its loss is about as low as the solution's, so GUPA itself hardly prefers either: choose a d "
    "with a larger cost_gap, or add noise to the views."
)


@register
class GupaLikeInfoNce(GupaClaim):
    """On real images, GUPA and Euclidean InfoNCE learn similar representations."""

    name = "gupa_like_infonce"
    conditions = (
        "Both objectives on stored data, with a linear projector and all else the same. "
        "InfoNCE's network is compared with GUPA's solution on its features, and with GUPA's "
        "network of the same seed."
    )
    if_contradicted = "The two are equal only for a Gaussian embedding and a large N."
    analyser = "allocation"
    axis = "objective"
    metrics = ("gupa_loss", "solution_cka", "solution_gap")
    also_reads = ("knn_accuracy",)

    cka: Tolerance = 0.1
    """How far under 1 the solution_cka of InfoNCE's network may be."""
    loss_share: Tolerance = 0.1
    """How far the gupa_loss of InfoNCE's network may lie above that of GUPA's network, as a
    fraction of what GUPA's network gained in training."""
    accuracy: Tolerance = 0.02
    """How far the two networks' knn_accuracy may differ, where it is measured."""

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        measured = super().among(outcomes)
        both = {_INFONCE, _GUPA} <= {o.trial.parameters["objective"] for o in measured}
        return measured if both else []

    def obstacle(self, outcome: Outcome) -> str | None:
        if not outcome.on_stored_data:
            return "the claim is about real images, and this data is synthetic"
        if outcome.values.get("nonlinear_power", 0) > NONLINEAR:
            return "GUPA's solution is a linear head, and this projector is not one"
        if outcome.trial.parameters["projector"] in ("orthogonal", "none"):
            return "GUPA's solution is a trained linear head, and this network has none"
        if not outcome.trial.parameters["steps"]:
            return "a solved head is the same under either objective"
        return super().obstacle(outcome)

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        if not (pairs := evidence.by_seed(_INFONCE, _GUPA)):
            evidence.gaps.append(f"it takes both {_GUPA} and {_INFONCE}, with the same seeds")
            return
        cell, gupas = [own for own, _ in pairs], [other for _, other in pairs]
        quantity = "1 - solution_cka of InfoNCE's network"
        gain = fmean(o.control.get("gupa_loss", 0) - o.values["gupa_loss"] for o in gupas)
        as_good = fmean(o.values["solution_gap"] for o in cell) < _AS_GOOD * gain
        unless = _NO_ONE_SOLUTION if as_good else None
        yield level_check(quantity, cell, shortfall("solution_cka"), self.cka, unless=unless)
        quantity = "gupa_loss of InfoNCE's network minus that of GUPA's"
        limit = max(self.loss_share * gain, 1e-9)
        yield level_check(quantity, cell, paired("gupa_loss", gupas), limit)
        if all("knn_accuracy" in outcome.values for outcome in (*cell, *gupas)):
            quantity = "knn_accuracy of InfoNCE's network minus that of GUPA's"
            yield level_check(
                quantity, cell, paired("knn_accuracy", gupas), self.accuracy, two_sided=True
            )
