from collections.abc import Iterator

from cltheory_core.part import register
from cltheory_service.claims.base import Claim, Evidence, Tolerance
from cltheory_service.claims.checks import Check, Reading, level_check, shortfall
from cltheory_service.results.outcome import Outcome

_METRIC, _NULL = "ansatz_correlation", "null_ansatz_correlation"
_BY_CONSTRUCTION = (
    "The AGOP contains W, and that alone gives as high a correlation, so this network cannot test "
    "the ansatz: try a narrower layer, or another `power`."
)


@register
class WeightsFollowGradients(Claim):
    """The neural feature ansatz: after training, W'W is proportional to a power of the AGOP.

    The AGOP is the average outer product of the output's gradient at the layer's input. The test is
    of the mean correlation over the layers, which must be near 1 and above its null.
    """

    name = "weights_follow_gradients"
    source = "Radhakrishnan, Beaglehole, Pandit and Belkin, Science 2024"
    conditions = "A network of two layers or more."
    if_contradicted = "The ansatz may hold at another `power`, or in some of the layers."
    analyser = "feature_ansatz"
    metrics = (_METRIC, _NULL)

    tolerance: Tolerance = 0.2
    """How far under 1 ansatz_correlation may be."""
    least_gain: Tolerance = 0.05
    """How far above its null ansatz_correlation must be."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        def over_null(outcome: Outcome, trained: bool) -> Reading | None:
            values = outcome.measured(trained)
            if _METRIC not in values:
                return None
            return Reading(values[_METRIC] - values[_NULL], self.least_gain)

        for (d,), cell in evidence.cells.items():
            at, gain = {"d": d}, f"{_METRIC} minus its null"
            yield level_check(f"1 - {_METRIC}", cell, shortfall(_METRIC), self.tolerance, at=at)
            yield level_check(
                gain, cell, over_null, 0, at=at, at_least=True, unless=_BY_CONSTRUCTION
            )
