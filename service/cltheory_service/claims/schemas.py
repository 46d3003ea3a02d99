"""Verdicts. These shapes are public: add to them, and never change them."""

from typing import Any, Literal, TypeAlias

from pydantic import Field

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
    """Of the deviation, at the verdict's `level`. It covers seed noise, and held-out noise."""
    tolerance: float
    one_sided: bool
    """Whether any deviation below 0 is allowed too."""
    at_least: bool = False
    """Whether a one-sided check allows any deviation above 0, in place of any below."""
    control: float | None
    control_deviation: float | None
    """From the control's own expected value, which may differ from `expected`, as a bound does."""
    seeds: int
    status: Status
    decisive: bool
    """False for one that is only reported, and has no part in the verdict."""

    @property
    def allowed(self) -> str:
        """The deviations that hold, for a table."""
        signs = ("-" if self.at_least else "+") if self.one_sided else "+-"
        return (
            f"{signs}{self.tolerance:.3g}"
            if self.tolerance
            else "0 or " + ("more" if self.at_least else "less")
        )

    @property
    def untrained(self) -> str:
        """The control's value for a table, with its own expected value where that differs."""
        if self.control is None or self.control_deviation is None:
            return ""
        own = self.control - self.control_deviation
        differs = abs(own - self.expected) > self.tolerance / 10
        return f"{self.control:z.3g}" + (f" (expected {own:z.3g})" if differs else "")


class Remedy(Answer):
    """What to run to decide an open verdict. It has one of these."""

    seeds: int | None = None
    """About how many in all."""
    longer: bool = False
    """Train for longer."""
    anneal: bool = False
    """Train with a cosine schedule."""
    larger: str | None = None
    """Run a larger value of this parameter."""


class Verdict(Answer):
    """The outcome of testing one claim on one series of a sweep.

    \f
    A series is a group of trials that differ only in the seed and the axis `by`. The methods
    `claims` and `judge` of `Client` and `Study` return a list of verdicts.

    Attributes:
        id: The claim's name. `statement` and `source` say what it claims and where it comes from.
        fixed: The settings that the series' trials share.
        verdict: `supported`, `holds_without_training`, `contradicted`, `inconclusive` or
            `not_applicable`.
        reason: The numbers that decided it, what more to run, or why the claim does not apply.
        checks: The individual tests, each with a `value`, an `expected` value, a `ci` of their
            difference, a `tolerance` and a `status`.
        remedy: What to run to decide an inconclusive verdict, or None.
        post_hoc: Whether the claim was stated after its data existed.

    Example:
        >>> import cltheory
        >>> grid = {"encoder": "linear", "d": [4, 8, 16], "steps": 20}
        >>> spec = {"parameters": grid, "seeds": 3, "analysers": {"spectrum": {"samples": 512}}}
        >>> study = cltheory.run(spec, progress=False)
        >>> claim = {"name": "grows", "metric": "rankme", "by": "d", "exponent": {"at_least": 0}}
        >>> (verdict,) = study.judge([claim])
        >>> verdict.id, verdict.by, verdict.post_hoc
        ('grows', 'd', True)
    """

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
    swept: list[str] = Field(default_factory=list)
    """The parameters that the spec sweeps."""
    remedy: Remedy | None = None
    """If it is inconclusive, and more trials could decide it."""
    post_hoc: bool = False
    """Whether the claim was stated after its data existed."""
    looks: int = 0
    """How often `settle` has added to its evidence. Each time makes the test stricter."""
    level: float = 0.95
    """Of its checks' intervals."""

    @property
    def percent(self) -> str:
        return f"{100 * self.level:.4g}%"

    def _repr_html_(self) -> str:
        from cltheory_service.tables.notebook import verdict_html

        return verdict_html(self)


class Verdicts(list[Verdict]):
    """A list that a notebook shows as one table."""

    def _repr_html_(self) -> str:
        from cltheory_service.tables.notebook import verdicts_html

        return verdicts_html(self)
