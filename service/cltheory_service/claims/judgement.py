"""From checks to a verdict.

A claim holds if every check's interval lies within its tolerance. It is contradicted if one lies
wholly outside, after widening for the number of checks. Anything between is inconclusive.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence

from cltheory_service.claims.advice import Advice, reworded
from cltheory_service.claims.checks import Check
from cltheory_service.claims.schemas import CheckResult, Finding, Status
from cltheory_service.results.labels import describe
from cltheory_service.scaling.rows import with_interval
from cltheory_service.scaling.seeds import UNKNOWN_NOISE, Uncertain

_TAIL, _MOST_SEEDS, _MOST_FOR_A_MEAN = 0.025, 50, 1000


def tail_at(looks: int) -> float:
    """The chance of a wrong verdict that one look may spend, after so many others.

    The first gets 2.5%, and all later ones 2.5% between them: a half, a sixth, a twelfth and so on.
    """
    return _TAIL / max(1, looks * (looks + 1))


def judge(
    checks: Sequence[Check], gap: str | None = None, looks: int = 0, *, needs_control: bool = True
) -> tuple[Finding, str]:
    """The verdict and its reason. `gap` is evidence that is missing, without which none holds."""
    tail = tail_at(looks)
    failing = [check for check in checks if status(check, len(checks), looks) == "fails"]
    if refuting := [check for check in failing if not check.unless]:
        return "contradicted", f"{_numbers(_worst(refuting), tail)}. That is beyond sampling error."
    if gap:
        return "inconclusive", gap
    if unsettled := [check for check in checks if status(check, len(checks), looks) != "holds"]:
        worst = _worst(failing or unsettled)
        advice = _advice(worst, len(checks), looks)
        return "inconclusive", reworded(advice, f"{_numbers(worst, tail)}. {advice}")
    return _against_control(checks, needs_control, tail)


def status(check: Check, among: int, looks: int = 0) -> Status:
    if check.misses(tail_at(looks))[1] <= 1:
        return "holds"
    return "fails" if check.misses(tail_at(looks) / among)[0] > 1 else "undecided"


def result(check: Check, among: int, looks: int) -> CheckResult:
    return CheckResult(
        quantity=check.quantity,
        at=dict(check.at),
        value=check.expected + check.deviation.value,
        expected=check.expected,
        deviation=check.deviation.value,
        ci=check.deviation.interval(tail_at(looks)),
        tolerance=check.tolerance,
        one_sided=check.one_sided,
        at_least=check.at_least,
        control=check.control.value if check.control else None,
        control_deviation=check.control.deviation if check.control else None,
        seeds=check.deviation.seeds,
        status=status(check, among, looks),
        decisive=check.decisive,
    )


def _against_control(checks: Sequence[Check], needed: bool, tail: float) -> tuple[Finding, str]:
    """Training gets the credit only if the control misses, and each seed improves on its own."""
    holds = f"Every check holds. Closest to its limit: {_numbers(_worst(checks), tail)}."
    controlled = [(c.miss(c.control.deviation), c, c.control) for c in checks if c.control]
    if not (controlled or needed):
        return "supported", f"{holds} No untrained control shows whether training is the cause."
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
    least_gain = (Uncertain.mean_of(gains).interval(tail) or (0, 0))[0] if gains else 0
    all_miss = all(before > 1 for _, before in worst.values())
    if not gains or min(gains) <= 0:
        return (
            "holds_without_training",
            f"{holds} {untrained}, but some seeds did as well untrained.",
        )
    if all_miss or least_gain > 0:
        return "supported", f"{holds} {untrained}, and every seed improves on its own control."
    words = f"{holds} {untrained}, but the gain is within seed noise: run more seeds."
    return "inconclusive", Advice(words, seeds=2 * len(gains))


def _worst(checks: Sequence[Check]) -> Check:
    return max(checks, key=lambda check: check.excess(check.deviation.value))


def _name(check: Check) -> str:
    return check.quantity + (f" at {describe(check.at, check.at)}" if check.at else "")


def _numbers(check: Check, tail: float) -> str:
    expected, ends = check.expected, check.deviation.interval(tail)
    interval = ends and (expected + ends[0], expected + ends[1])
    value = with_interval(expected + check.deviation.value, interval, ".3g")
    if not check.one_sided:
        allowed = f"{expected:.3g} within {check.tolerance:.3g}"
    else:
        word, sign = ("least", "-") if check.at_least else ("most", "+")
        slack = f" {sign} {check.tolerance:.3g}" if check.tolerance else ""
        allowed = f"at {word} {expected:.3g}{slack}"
    return f"{_name(check)} is {value}, against {allowed}"


def _advice(check: Check, among: int, looks: int) -> str:
    miss = check.miss(check.deviation.value)
    if miss > 1 and check.unless:
        return check.unless
    if math.isnan(check.deviation.shared):
        return f"There is no interval, because {UNKNOWN_NOISE}."
    if check.deviation.interval() is None:
        return Advice("Without an interval nothing is settled: run 3 seeds or more.", seeds=3)
    most = _MOST_FOR_A_MEAN if check.of_a_mean else _MOST_SEEDS
    for count in range(check.deviation.seeds + 1, most + 1):
        later = dataclasses.replace(check, deviation=check.deviation.with_seeds(count))
        if status(later, among, looks) != "undecided":
            noise = f"Seed noise over {among} checks" if miss > 1 and among > 1 else "Seed noise"
            words = f"{noise} leaves it open: about {count} seeds in all would settle it."
            return Advice(words, seeds=count)
    if check.deviation.shared:
        return "The held-out samples leave it open, whatever the seeds: hold out more."
    return "It is too near its limit for seeds to settle: raise the analyser's samples."
