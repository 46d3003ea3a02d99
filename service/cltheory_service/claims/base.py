"""What every claim provides, and the evidence that it gets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from pydantic import Field

from cltheory_core.objectives.contrastive import Contrastive
from cltheory_core.registry import Kind, Part, import_parts, parts
from cltheory_service.claims.checks import Check
from cltheory_service.results import Outcome
from cltheory_service.scaling.sample import TrialsByCell

Tolerance = Annotated[float, Field(ge=1e-9)]


@dataclass
class Evidence:
    """One series: its finished trials that have the claim's metrics, by the value of its axis."""

    cells: TrialsByCell
    tied: Sequence[str]
    curves: Callable[[Sequence[Outcome], str], Mapping[str, Mapping[int, float]]]
    """A training curve of each of these trials: by trial id, and then by step."""
    gaps: list[str] = field(default_factory=list)
    """A claim adds what is missing, and how to get it. It then cannot be found to hold."""
    notes: list[str] = field(default_factory=list)


class Claim(Part, ABC):
    """A statement of theory, with a test. The docstring is the statement, the fields tolerances."""

    kind: ClassVar[Kind] = "claim"
    source: ClassVar[str]
    conditions: ClassVar[str]
    """Where it applies, in words. `obstacle` enforces them."""
    if_contradicted: ClassVar[str] = ""
    """What a contradiction does not show."""
    axis: ClassVar[str] = "d"
    metrics: ClassVar[tuple[str, ...]]
    """What every trial must have."""
    also_reads: ClassVar[tuple[str, ...]] = ()
    """Other metrics that it may use. Trials that measure them differently are not pooled."""
    objective: ClassVar[str | None] = None
    """If it is about one objective, a sweep without that gets no verdict from it."""

    def obstacle(self, outcome: Outcome) -> str | None:
        """Why the claim says nothing about this trial."""
        return None

    @abstractmethod
    def checks(self, evidence: Evidence) -> Iterator[Check]: ...


class InfoNceClaim(Claim):
    """A claim about the embedding that a contrastive objective trains."""

    source = "Betser, Gofer, Levi and Gilboa, arXiv 2602.24012"
    conditions = (
        "A contrastive objective, and a d that the input and the encoder can fill. The theory is "
        "about the optimum, and the verdict about the networks as far as they were trained."
    )

    if_contradicted = (
        "The theory assumes an optimum at which alignment costs no uniformity: training may not "
        "have reached it, or this data may have none."
    )

    def obstacle(self, outcome: Outcome) -> str | None:
        trial = outcome.trial
        if (objective := trial.parameters["objective"]) not in parts(Contrastive):
            return f"the claim is about contrastive objectives, and {objective} is not one"
        return next(iter(trial.cautions), None)


class VjeClaim(Claim):
    """A claim about variational joint embedding."""

    source = "Oji and Fieguth, arXiv 2602.05639"
    objective = "vje"

    def obstacle(self, outcome: Outcome) -> str | None:
        objective = outcome.trial.parameters["objective"]
        return None if objective == "vje" else f"the claim is about vje, not {objective}"


def registered_claims() -> Mapping[str, type[Claim]]:
    import_parts("cltheory_service.claims.theories")
    return parts(Claim)
