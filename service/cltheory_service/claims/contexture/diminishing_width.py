import math
from collections.abc import Iterator, Sequence

from pydantic import Field

from cltheory_core.part import register
from cltheory_service.claims.base import ContextureClaim, Evidence, Tolerance
from cltheory_service.claims.checks import Check, Reading, level_check
from cltheory_service.results.outcome import Outcome

_ALREADY_WIDE = "Width has no return to diminish here: add a narrower encoder."


@register
class DiminishingWidth(ContextureClaim):
    """A wider encoder learns the context's top singular functions better, with diminishing returns.

    The gain in cca_r2 per doubling of the width is compared between the two widest encoders and the
    two narrowest.
    """

    name = "diminishing_width"
    conditions = f"{ContextureClaim.conditions} Three or more values of the encoder's `width`."
    if_contradicted = "The returns may diminish only at greater widths."
    metrics = ("cca_r2",)

    least_gain: Tolerance = 0.01
    """The minimum gain in cca_r2 from the first doubling."""
    share: float = Field(0.5, ge=0, le=1)
    """The last doubling may gain at most this fraction of what the first doubling gained."""
    tolerance: Tolerance = 0.005
    """How far the last doubling's gain may exceed the limit that `share` sets."""

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        wide = [o for o in super().among(outcomes) if self.axis_of(o) in o.trial.parameters]
        widths = {(self.axis_of(o), o.trial.parameters[self.axis_of(o)]) for o in wide}
        return wide if len(widths) > len(dict(widths)) else []

    def axis_of(self, outcome: Outcome) -> str:
        return f"{outcome.trial.parameters['encoder']}.width"

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        widths = [width for (width,) in evidence.cells]
        ends = [*widths[:2], *widths[-2:]]
        if len(widths) < 3 or not (rows := evidence.by_seed(*ends)):
            evidence.gaps.append("it takes three widths or more, with the same seeds")
            return
        by_seed, cell = {row[0].trial.seed: row for row in rows}, [row[0] for row in rows]

        def gains(outcome: Outcome, trained: bool) -> list[float] | None:
            found = [o.measured(trained) for o in by_seed[outcome.trial.seed]]
            if any("cca_r2" not in values for values in found):
                return None
            r2 = [values["cca_r2"] for values in found]
            return [(r2[i + 1] - r2[i]) / math.log2(ends[i + 1] / ends[i]) for i in (0, 2)]

        def first_loss(outcome: Outcome, trained: bool) -> Reading | None:
            both = gains(outcome, trained)
            return None if both is None else Reading(-both[0], -2 * self.least_gain)

        def last_gain(outcome: Outcome, trained: bool) -> Reading | None:
            both = gains(outcome, trained)
            return None if both is None else Reading(both[1], self.share * max(both[0], 0))

        quantity = f"cca_r2's change for a halving, from width {ends[1]} to {ends[0]}"
        yield level_check(quantity, cell, first_loss, self.least_gain, unless=_ALREADY_WIDE)
        quantity = f"cca_r2's change for a doubling, from width {ends[2]} to {ends[3]}"
        yield level_check(quantity, cell, last_gain, self.tolerance)
