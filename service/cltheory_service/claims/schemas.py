"""Verdicts. These shapes are public: add to them, and never change them."""

from typing import Any, Literal, TypeAlias

from cltheory_service.scaling.schemas import Answer, Interval

Finding: TypeAlias = Literal[
    "supported", "holds_without_training", "contradicted", "inconclusive", "not_applicable"
]
Status: TypeAlias = Literal["holds", "fails", "undecided"]


class CheckResult(Answer):
    """One number held against the theory."""

    quantity: str
    at: dict[str, int | float]
    value: float
    expected: float
    deviation: float
    """value - expected."""
    ci: Interval | None
    """95%, of the deviation. It covers seed noise only."""
    tolerance: float
    one_sided: bool
    """Whether any deviation below 0 is allowed too."""
    control: float | None
    control_deviation: float | None
    seeds: int
    status: Status
    decisive: bool
    """False for one that is only reported, and has no part in the verdict."""


class Verdict(Answer):
    """One claim, for one series."""

    id: str
    statement: str
    source: str
    by: str
    """The axis along which the series runs."""
    fixed: dict[str, Any]
    verdict: Finding
    reason: str
    """The deciding numbers. If inconclusive, what more to run; if not applicable, why."""
    tolerances: dict[str, float]
    checks: list[CheckResult]
    excluded: dict[str, int]
    notes: list[str]
    collapse: str | None = None
    """The one of its notes that names the trials that collapsed."""
