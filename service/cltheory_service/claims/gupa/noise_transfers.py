import dataclasses
from collections.abc import Collection, Iterator, Sequence

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, GupaClaim, Tolerance
from cltheory_service.claims.checks import Check, level_check, paired
from cltheory_service.results.outcome import Outcome

_REAL, _MATCHED, _WHITE = "real", "matched", "white"
_METRIC = "knn_accuracy"
_UNIT = 0.01


@register
class NoiseTransfers(GupaClaim):
    """Training on noise with the spectrum of real images works about as well as on the images.

    Training on white noise works less well.
    """

    name = "noise_transfers"
    conditions = (
        "A `probe` on a named `dataset` of real images, and trials on three data sets with all "
        "else the same: those images, `matched_noise` like them, and `fractal_noise` of exponent 0."
    )
    analyser = "probe"
    axis = "dataset"
    metrics = (_METRIC,)

    tolerance: Tolerance = 0.02
    """How far matched noise's knn_accuracy may lie under that of training on the real images."""

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        cast = [outcome for outcome in super().among(outcomes) if _role(outcome)]
        return cast if _MATCHED in map(_role, cast) else []

    def along_with(self, outcome: Outcome) -> Collection[str]:
        return ["data_hash", *(n for n in outcome.trial.parameters if n.startswith("dataset."))]

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        outcomes = evidence.outcomes
        cast = {r: [o for o in outcomes if _role(o) == r] for r in (_REAL, _MATCHED, _WHITE)}
        if any(len({o.trial.seed for o in cell}) < len(cell) for cell in cast.values()):
            evidence.gaps.append("one kind of data has several settings here: sweep them apart")
            return
        seeds = set.intersection(*({o.trial.seed for o in cell} for cell in cast.values()))
        if not seeds:
            evidence.gaps.append("it takes real images, matched and white noise, seed for seed")
            return
        real, matched, white = ([o for o in c if o.trial.seed in seeds] for c in cast.values())
        quantity = f"{_METRIC} from real images minus that from matched noise"
        yield level_check(quantity, matched, paired(_METRIC, real, sign=-1), self.tolerance)
        quantity = f"{_METRIC} from white noise minus that from matched noise"
        lead = paired(_METRIC, matched, expected=-_UNIT)  # With that tolerance: under 0.
        lesser = level_check(quantity, white, lead, _UNIT)
        # An untrained network does less too, which is no credit to either kind of noise.
        yield dataclasses.replace(lesser, pairs={})


def _role(outcome: Outcome) -> str | None:
    p = outcome.trial.parameters
    probed = outcome.trial.analysers.get("probe", {}).get("dataset", "").partition("@")[0]
    if outcome.on_stored_data:
        return _REAL if p["dataset"] == probed else None
    if p["dataset"] == "matched_noise":
        return _MATCHED if p["dataset.like"] == probed else None
    return _WHITE if p["dataset"] == "fractal_noise" and not p["dataset.exponent"] else None
