"""Many verdicts at a glance."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cltheory_service.claims.schemas import Finding, Verdict
from cltheory_service.collecting import grouped
from cltheory_service.results.labels import (
    Gathered,
    as_chosen,
    describe,
    gather,
    named,
    short_names,
)

_GRAVEST_FIRST: tuple[Finding, ...] = (
    "contradicted",
    "inconclusive",
    "holds_without_training",
    "supported",
    "not_applicable",
)


@dataclass(frozen=True)
class Arm:
    """One claim's verdicts on the series that differ only in d or N."""

    claim: str
    name: str
    series: list[tuple[str, Verdict]]
    """Each with the words that tell it from the others here."""

    @property
    def counts(self) -> dict[Finding, int]:
        found = Counter(verdict.verdict for _, verdict in self.series)
        return {finding: found[finding] for finding in _GRAVEST_FIRST if found[finding]}

    @property
    def notes(self) -> Gathered:
        return gather((name, verdict.notes) for name, verdict in self.series)

    @property
    def gravest(self) -> tuple[str, Verdict]:
        return min(self.series, key=lambda named: _GRAVEST_FIRST.index(named[1].verdict))


def overview(verdicts: Sequence[Verdict]) -> list[Arm]:
    found, swept = [], verdicts[0].swept if verdicts else []
    for claim, own in grouped(verdicts, lambda verdict: verdict.id).items():
        arms = grouped(own, lambda verdict: repr(_besides_size(verdict))).values()
        names = short_names([_besides_size(arm[0]) for arm in arms], swept)
        sizes = [axis for axis in ("d", "N") if len({v.fixed.get(axis) for v in own}) > 1]
        for name, arm in zip(names, arms, strict=True):
            alone = "" if arm[1:] else describe(arm[0].fixed, sizes)  # The others have more sizes.
            found.append(Arm(claim, f"{name} {alone}".strip(), named(arm, swept)))
    return found


def by_claim(verdicts: Sequence[Verdict]) -> list[tuple[str, list[Arm]]]:
    """The claims that were checked come first, and then those that lacked data."""
    arms = grouped(overview(verdicts), lambda arm: arm.claim)
    checked = {verdict.id for verdict in verdicts if verdict.checks}
    return sorted(arms.items(), key=lambda item: (item[0] not in checked, item[0]))


def set_aside(verdicts: Sequence[Verdict]) -> tuple[list[Verdict], dict[str, list[str]]]:
    """The verdicts of the claims that apply to some series, and why each other one does not."""
    applying = {verdict.id for verdict in verdicts if verdict.verdict != "not_applicable"}
    reasons: dict[str, list[str]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.id not in applying and verdict.reason not in reasons[verdict.id]:
            reasons[verdict.id].append(verdict.reason)
    return [verdict for verdict in verdicts if verdict.id in applying], dict(reasons)


def _besides_size(verdict: Verdict) -> dict[str, object]:
    return {n: value for n, value in as_chosen(verdict.fixed).items() if n not in ("d", "N")}
