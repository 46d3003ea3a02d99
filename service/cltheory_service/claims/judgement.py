"""From checks to a verdict.

A claim holds if every check's interval lies within its tolerance. It is contradicted if one lies
wholly outside, after widening for the number of checks. Anything between is inconclusive.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence

from cltheory_service.claims.checks import Check
from cltheory_service.claims.schemas import CheckResult, Finding, Status
from cltheory_service.results.labels import describe
from cltheory_service.scaling.rows import with_interval
from cltheory_service.scaling.seeds import UNKNOWN_NOISE, Uncertain

_TAIL, _MOST_SEEDS, _MOST_FOR_A_MEAN = 0.025, 50, 1000


def judge(checks: Sequence[Check], gap: str | None = None) -> tuple[Finding, str]:
    """The verdict and its reason. `gap` is evidence that is missing, without which none holds."""
    failing = [check for check in checks if status(check, len(checks)) == "fails"]
    if refuting := [check for check in failing if not check.unless]:
        return "contradicted", f"{_numbers(_worst(refuting))}. That is beyond sampling error."
    if gap:
        return "inconclusive", gap
    if unsettled := [check for check in checks if status(check, len(checks)) != "holds"]:
        worst = _worst(failing or unsettled)
        return "inconclusive", f"{_numbers(worst)}. {_advice(worst, len(checks))}"
    return _against_control(checks)


def status(check: Check, among: int) -> Status:
    if check.misses(_TAIL)[1] <= 1:
        return "holds"
    return "fails" if check.misses(_TAIL / among)[0] > 1 else "undecided"


def result(check: Check, among: int) -> CheckResult:
    return CheckResult(
        quantity=check.quantity,
        at=dict(check.at),
        value=check.expected + check.deviation.value,
        expected=check.expected,
        deviation=check.deviation.value,
        ci=check.deviation.interval(),
        tolerance=check.tolerance,
        one_sided=check.one_sided,
        control=check.control.value if check.control else None,
        control_deviation=check.control.deviation if check.control else None,
        seeds=check.deviation.seeds,
        status=status(check, among),
        decisive=check.decisive,
    )


def _against_control(checks: Sequence[Check]) -> tuple[Finding, str]:
    """Training gets the credit only if the control misses, and each seed improves on its own."""
    holds = f"Every check holds. Closest to its limit: {_numbers(_worst(checks))}."
    controlled = [(c.miss(c.control.deviation), c, c.control) for c in checks if c.control]
    if not controlled:
        return "inconclusive", f"{holds} But no untrained control was measured to compare with."
    miss, check, control = max(controlled, key=lambda entry: entry[0])
    if miss <= 1 and (lacking := [check for check in checks if not check.control]):
        return "inconclusive", f"{holds} But {_name(lacking[0])} has no control to compare with."
    if miss <= 1:
        return "holds_without_training", f"{holds} The untrained control meets the tolerance too."
    untrained = f"The control misses in {_name(check)}, by {control.deviation:+.3g}"
    if all(one.of_a_mean for one in checks):
        return "supported", f"{holds} {untrained}."
    worst: dict[int, tuple[float, float]] = defaultdict(lambda: (0, 0))
    for one in checks:
        for seed, (after, before) in one.pairs.items():
            worst[seed] = (
                max(worst[seed][0], one.miss(after)),
                max(worst[seed][1], one.miss(before)),
            )
    gains = [before - after for after, before in worst.values()]
    least_gain = (Uncertain.mean_of(gains).interval() or (0, 0))[0] if gains else 0
    all_miss = all(before > 1 for _, before in worst.values())
    if not gains or min(gains) <= 0:
        return (
            "holds_without_training",
            f"{holds} {untrained}, but some seeds did as well untrained.",
        )
    if all_miss or least_gain > 0:
        return "supported", f"{holds} {untrained}, and every seed improves on its own control."
    return (
        "inconclusive",
        f"{holds} {untrained}, but the gain is within seed noise: run more seeds.",
    )


def _worst(checks: Sequence[Check]) -> Check:
    return max(checks, key=lambda check: check.miss(check.deviation.value))


def _name(check: Check) -> str:
    return check.quantity + (f" at {describe(check.at, check.at)}" if check.at else "")


def _numbers(check: Check) -> str:
    expected, ends = check.expected, check.deviation.interval()
    interval = ends and (expected + ends[0], expected + ends[1])
    value = with_interval(expected + check.deviation.value, interval, ".3g")
    allowed = "at most {:.3g} + {:.3g}" if check.one_sided else "{:.3g} within {:.3g}"
    return f"{_name(check)} is {value}, against {allowed.format(expected, check.tolerance)}"


def _advice(check: Check, among: int) -> str:
    miss = check.miss(check.deviation.value)
    if miss > 1 and check.unless:
        return check.unless
    if math.isnan(check.deviation.shared):
        return f"There is no interval, because {UNKNOWN_NOISE}."
    if check.deviation.interval() is None:
        return "Without an interval nothing is settled: run 3 seeds or more."
    most = _MOST_FOR_A_MEAN if check.of_a_mean else _MOST_SEEDS
    for count in range(check.deviation.seeds + 1, most + 1):
        later = dataclasses.replace(check, deviation=check.deviation.with_seeds(count))
        if status(later, among) != "undecided":
            noise = f"Seed noise over {among} checks" if miss > 1 and among > 1 else "Seed noise"
            return f"{noise} leaves it open: about {count} seeds in all would settle it."
    if check.deviation.shared:
        return "The held-out samples leave it open, whatever the seeds: hold out more."
    return "It is too near its limit for seeds to settle: raise the analyser's samples."
