from collections.abc import Iterator
from statistics import fmean

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, GupaClaim, Tolerance
from cltheory_service.claims.checks import Check, against, level_check
from cltheory_service.results.outcome import Outcome

_GAUSSIAN_DATA = {"gaussian", "fractal_noise", "matched_noise"}
_KEEPS_GAUSSIAN = {"gaussian_channel", "added_noise", "ideal_blur", "gaussian_blur"}
_BIASED = (
    "A true Gaussian's estimate is off too, because the pool of negatives is too small: raise "
    "gaussian_limit's samples or the temperature, or lower d."
)


@register
class GupaEqualsInfoNce(GupaClaim):
    """On a Gaussian embedding, GUPA is Euclidean InfoNCE at a large N, up to a constant."""

    name = "gupa_equals_infonce"
    conditions = (
        "An embedding that is Gaussian by construction: the linear encoder, on Gaussian data or "
        "noise images, with views that add Gaussian noise or a fixed blur. It is true of any such "
        "network, trained or not."
    )
    about_optimum = False
    analyser = "gaussian_limit"
    metrics = ("infonce_excess", "null_infonce_excess")

    tolerance: Tolerance = 0.02
    """How far apart the two losses may be, in nats."""

    def obstacle(self, outcome: Outcome) -> str | None:
        p = outcome.trial.parameters
        data = p["dataset"] in _GAUSSIAN_DATA and not outcome.on_stored_data
        views = _KEEPS_GAUSSIAN.issuperset(p["augmentation"].split("+"))
        if data and views and p["encoder"] == "linear" and p["projector"] != "mlp":
            return super().obstacle(outcome)
        return "the embedding is not Gaussian by construction; infonce_excess has the difference"

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        excess, null = self.metrics
        for (d,), cell in evidence.cells.items():
            bias = abs(fmean(outcome.values[null] for outcome in cell))
            read, unless = against(excess, 0), _BIASED if bias > self.tolerance / 2 else None
            yield level_check(
                excess, cell, read, self.tolerance, at={"d": d}, two_sided=True, unless=unless
            )
