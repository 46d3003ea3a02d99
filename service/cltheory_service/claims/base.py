"""What every claim provides, and the evidence that it gets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from pydantic import Field

from cltheory_core.configuration.analysers import metric_named
from cltheory_core.configuration.objective_defaults import stored_objective
from cltheory_core.objectives.gupa import UnitPower
from cltheory_core.parameter_names import PART_PARAMETERS, canonical_name
from cltheory_core.part import BUILT_IN, Kind, Part
from cltheory_core.plugins.package import PACKAGE
from cltheory_core.plugins.stored_metrics import known_traces
from cltheory_core.registry import built_in_part, import_parts, parts
from cltheory_service.claims.checks import Check
from cltheory_service.claims.optimum import short_of_optimum
from cltheory_service.collecting import grouped
from cltheory_service.records import Trial
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.grouping import Group, group
from cltheory_service.scaling.sample import TrialsByCell

Tolerance = Annotated[float, Field(ge=1e-9)]


@dataclass
class Evidence:
    """One series: its finished trials that have the claim's metrics, by the value of its axis."""

    cells: TrialsByCell
    tied: Sequence[str]
    curves: Callable[[Sequence[Outcome], str], Mapping[str, Mapping[int, float]]]
    """A training curve of each of these trials: by trial id, and then by step."""
    sweep: Sequence[Outcome]
    """All trials, of this series and the others."""
    gaps: list[str] = field(default_factory=list)
    """A claim adds what is missing, and how to get it. It then cannot be found to hold."""
    notes: list[str] = field(default_factory=list)

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for cell in self.cells.values() for outcome in cell]

    def by_seed(self, *places: Any) -> list[tuple[Outcome, ...]]:
        """For each seed that has them all, its trials at these values of the axis."""
        cells = [{o.trial.seed: o for o in self.cells.get((place,), ())} for place in places]
        seeds = set(cells[0]).intersection(*cells)
        return [tuple(cell[seed] for cell in cells) for seed in sorted(seeds)]


class Claim(Part, ABC):
    """A statement of theory, with a test. The docstring is the statement, the fields tolerances."""

    kind: ClassVar[Kind] = "claim"
    source: ClassVar[str]
    conditions: ClassVar[str]
    """Where it applies, in words. `obstacle` enforces them."""
    if_contradicted: ClassVar[str] = ""
    """What a contradiction does not show."""
    about_optimum: ClassVar[bool] = True
    """Whether only networks that have converged can refute it."""
    axis: ClassVar[str] = "d"
    metrics: ClassVar[tuple[str, ...]]
    """What every trial must have."""
    also_reads: ClassVar[tuple[str, ...]] = ()
    """Other metrics that it may use. Trials that measure them differently are not pooled."""
    analyser: ClassVar[str | None] = None
    """If given, only trials that have this analyser get a verdict."""
    built_in: ClassVar[bool] = True
    """A built-in claim is about what training does, so needs an untrained control to hold."""

    def series(self, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Group]]:
        """Each that gets a verdict, after the stored name of its axis."""
        for axis, some in grouped(self.among(outcomes), self.axis_of).items():
            ignored = {name for outcome in some for name in self.along_with(outcome)}
            for one in group(some, [axis], [*self.metrics, *self.also_reads], ignored):
                yield axis, one

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        """Those of a sweep's trials that get a verdict."""
        if self.analyser is None:
            return outcomes
        measured = (o for o in outcomes if self.analyser in o.trial.analysers)
        return [o for o in measured if not _has_namesake(o.trial, self.analyser)]

    def axis_of(self, outcome: Outcome) -> str:
        """The parameter along which its series runs."""
        return self.axis

    def along_with(self, outcome: Outcome) -> Collection[str]:
        """Its settings that change with the axis, and so do not separate series."""
        return ()

    def obstacle(self, outcome: Outcome) -> str | None:
        """Why the claim says nothing about this trial."""
        return None

    @abstractmethod
    def checks(self, evidence: Evidence) -> Iterator[Check]: ...

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        """Why a miss by these trials would not refute it, and what to run then."""
        return short_of_optimum(cell) if self.about_optimum else None


class InfoNceClaim(Claim):
    """A claim about the embedding that a contrastive objective trains."""

    source = "Betser, Gofer, Levi and Gilboa, arXiv 2602.24012"
    conditions = (
        "A contrastive objective, and a d no larger than the input's dimension or than the "
        "encoder can span."
    )

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        return [o for o in super().among(outcomes) if _has_views(o.trial)]

    def obstacle(self, outcome: Outcome) -> str | None:
        trial = outcome.trial
        if not _is_contrastive(objective := trial.parameters["objective"], trial):
            kind = "contrastive objectives with InfoNCE's limit"
            return f"the claim is about {kind}, and {objective} is not one"
        owners = (metric_named(name)[1] or "" for name in self.metrics)
        if any(trial.analysers.get(owner, {}).get("dataset") for owner in owners):
            return (
                "the claim is about the training distribution, and this is measured on other data"
            )
        return next(iter(trial.cautions), None)


class VjeClaim(Claim):
    """A claim about variational joint embedding."""

    source = "Oji and Fieguth, arXiv 2602.05639"

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        return outcomes if any(o.trial.parameters["objective"] == "vje" for o in outcomes) else []

    def obstacle(self, outcome: Outcome) -> str | None:
        objective = outcome.trial.parameters["objective"]
        return None if objective == "vje" else f"the claim is about vje, not {objective}"

    def shorter_than_the_papers(self, cell: Sequence[Outcome]) -> str | None:
        """An `excuse`, for a claim about the paper's fully trained networks."""
        p, papers = cell[0].trial.parameters, 200 * 50_000  # 200 epochs of CIFAR-10.
        if (share := p["steps"] * p["N"] / papers) >= 0.5:
            return None
        shorter = f"These runs see {100 * share:.2g}% of the samples that the paper's do"
        return f"{shorter}, so refute nothing there: set `samples: {papers}`."


class GupaClaim(Claim):
    """A claim about what contrastive learning makes of natural images."""

    source = "Torralba and Weiss, arXiv 2607.07470"

    def obstacle(self, outcome: Outcome) -> str | None:
        p = outcome.trial.parameters
        if p["objective"] not in parts(UnitPower):
            return f"the claim is about gupa and euclidean_infonce, not {p['objective']}"
        baseline = "pca_whitening" in (p["encoder"], p["projector"])
        return "pca_whitening is a baseline, which no loss shapes" if baseline else None


class ContextureClaim(Claim):
    """A claim about the span that an objective learns from a context."""

    source = "Zhai et al., arXiv 2505.01557"
    conditions = (
        "A context whose singular functions are known, with two augmented views. The objective is "
        "spectral_contrastive, vicreg or laplacian_eigenmaps, or squared_error with same_label at "
        "strength 1."
    )
    analyser = "exact_span"

    def obstacle(self, outcome: Outcome) -> str | None:
        p = outcome.trial.parameters
        if p["objective"] == "squared_error":
            labels = (p["augmentation"], p["augmentation_strength"]) == ("same_label", 1)
            return (
                None if labels else "squared_error learns the context of same_label at strength 1"
            )
        if p["objective"] not in ("spectral_contrastive", "vicreg", "laplacian_eigenmaps"):
            return f"the theory does not say that {p['objective']} learns the contexture"
        if outcome.values.get("compared_functions", 0) > p["d"]:
            return "`top` is more functions than d dimensions can hold"
        if p["anchor"] == "clean":
            return "with a clean anchor, the optimum need not be the context's singular functions"
        return None


def _is_contrastive(name: str, trial: Trial) -> bool:
    objective = built_in_part("objective", name, trial.parameters) or known_traces().get(name)
    return bool(objective and objective.contrastive)


def _has_views(trial: Trial) -> bool:
    if trial.parameters["augmentation_strength"]:
        return True
    encoder = built_in_part("encoder", trial.parameters["encoder"], trial.parameters)
    if encoder and encoder.has_free_vectors:
        return False
    objective = stored_objective(trial.parameters)
    return objective is None or objective.batch_recipe().views


def _has_namesake(trial: Trial, analyser: str) -> bool:
    """Whether it ran a plug-in under a name by which a claim knows a built-in part."""
    p = trial.parameters
    used = ((kind, name) for kind in PART_PARAMETERS for name in p[kind].split("+"))
    plugged_in = [name for kind, name in used if canonical_name(kind, name, PACKAGE) in p]
    return PACKAGE in trial.analysers[analyser] or not BUILT_IN.keys().isdisjoint(plugged_in)


def registered_claims() -> Mapping[str, type[Claim]]:
    for theory in ("infonce", "vje", "gupa", "contexture", "nce", "layers", "batch"):
        import_parts(f"{__package__}.{theory}")
    return parts(Claim)
