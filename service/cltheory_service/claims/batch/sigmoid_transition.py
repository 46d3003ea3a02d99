from collections.abc import Iterator, Sequence

from cltheory_core.part import register
from cltheory_core.theory.batch import sigmoid_thresholds
from cltheory_service.claims.base import Evidence, Tolerance
from cltheory_service.claims.batch._base import FreeVectorsClaim
from cltheory_service.claims.checks import Check, against, level_check
from cltheory_service.results.outcome import Outcome

_LEAST_N = 5  # Under this, no t is small enough for antipodal pairs.


@register
class SigmoidTransition(FreeVectorsClaim):
    """Under the sigmoid loss with b = -t, free pairs are antipodal for t < log((N - 2)/2)/2, and
    coincide for t > (N - 1)/N log(N - 3). Between the two, their cosine rises."""

    name = "sigmoid_transition"
    source = "Lee, Chang and Sohn, arXiv 2402.12613"
    conditions = (
        "The table encoder under siglip, with a fixed temperature 1/t, the bias left out, and d "
        f">= N >= {_LEAST_N}. The sweep needs a t in each of the three ranges."
    )
    axis = "temperature"
    metrics = ("table_pair_cosine", "best_table_pair_cosine", "table_loss", "least_table_loss")

    tolerance: Tolerance = 0.01
    """How far the pairs' cosine may lie from the predicted one."""

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        return [o for o in super().among(outcomes) if o.trial.parameters["objective"] == "siglip"]

    def obstacle(self, outcome: Outcome) -> str | None:
        p = outcome.trial.parameters
        if p["siglip.learn_temperature"]:
            return "the claim is about a fixed temperature: set siglip.learn_temperature: false"
        if p["siglip.bias"] is not None and abs(p["siglip.bias"] * p["temperature"] + 1) > 1e-9:
            return "the claim is about a bias of -1/temperature: leave siglip.bias out"
        return None if p["d"] >= p["N"] >= _LEAST_N else f"the claim needs d >= N >= {_LEAST_N}"

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        read, seen = against(*self.metrics[:2]), set()
        for (temperature,), cell in evidence.cells.items():
            low, high = sigmoid_thresholds(cell[0].trial.parameters["N"])
            seen.add((1 / temperature > low) + (1 / temperature > high))
            at = {"temperature": temperature}
            yield level_check(self.metrics[0], cell, read, self.tolerance, at=at, two_sided=True)
        places = f"the thresholds are at temperatures {1 / high:.4g} and {1 / low:.4g}"
        evidence.notes.append(f"{places}, or t = {high:.4g} and {low:.4g}")
        if len(seen) < 3:
            evidence.gaps.append(f"{places}: run one under both, one between and one over both")
