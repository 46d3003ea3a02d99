"""What every analyser provides."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from pydantic import Field

from cltheory_core.analysers.subject import Subject, Unmeasurable
from cltheory_core.charts import Chart
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import Measurement, Metric, on_split, without_variant
from cltheory_core.registry import Kind, Part

Step = Annotated[int, Field(ge=0, lt=1 << 31)]
EXTENT = frozenset({"steps", "validation"})
"""The options that say where else to measure, and so change no value."""


@dataclass
class Findings:
    """Values by metric name, the reason for each value that is withheld, and figures."""

    values: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)


@dataclass
class Analysis:
    """One analyser's findings at one step, fit to store."""

    measurements: list[Measurement]
    notes: list[str]
    charts: list[Chart]


class Analyser(Part, ABC):
    """A set of measurements of one network."""

    kind: ClassVar[Kind] = "analyser"
    metrics: ClassVar[tuple[Metric, ...]]

    samples: int = Field(16384, ge=32, le=1 << 22)
    """Held-out samples to measure on. A stored data set gives at most its held-out split."""
    steps: tuple[Step, ...] = ()
    """Steps at which to measure as well as at 0 and at the last."""
    validation: bool = False
    """Measure each metric that has a goal on validation data too, as `NAME:validation`. Of stored
    data that is one half of the held-out split, and `NAME:test` is the other."""

    @abstractmethod
    def measure(self, subject: Subject) -> Findings: ...

    def report(self, subject: Subject, step: int) -> Analysis:
        """The finite findings, and a note for all that is withheld."""
        findings = self._attempt(subject)
        if self.validation and step:
            self._add(findings, subject.on("validation"))
        if self.validation and subject.config.dataset.info.held_out_size is not None:
            self._add(findings, subject.on("test"))  # The held-out values include validation's.
        layers = {metric.name: metric.layer for metric in self.metrics}
        measurements = []
        for name, value in findings.values.items():
            if math.isfinite(value):
                layer = layers[without_variant(name)]
                measurements.append(Measurement(name, step, layer, float(value)))
            else:
                findings.notes.append(f"{name} is withheld: it came out as {value}")
        return Analysis(
            measurements,
            [f"step {step}: {note}" for note in findings.notes],
            [chart.model_copy(update={"step": step}) for chart in findings.charts],
        )

    def lacks(self, config: TrialConfig) -> str | None:
        """What this analyser needs and the trial does not have, or None if it suits the trial."""
        return "at least 32 held-out samples" if self.available(config) < 32 else None

    def available(self, config: TrialConfig) -> int:
        """How many held-out samples there will be."""
        return min(self.samples, config.dataset.info.held_out_size or self.samples)

    def _add(self, findings: Findings, subject: Subject) -> None:
        """The metrics that have a goal, and what their laws read, on the subject's split."""
        chosen = [metric for metric in self.metrics if metric.goal]
        wanted = {metric.name for metric in chosen}
        if subject.scored == "test":
            wanted |= {m.law.given_by for m in chosen if m.law and m.law.given_by}
        if wanted:
            again, split = self._attempt(subject), subject.scored
            findings.values |= {
                on_split(n, split): v for n, v in again.values.items() if n in wanted
            }
            findings.notes += [f"on {split} data, {note}" for note in again.notes]

    def _attempt(self, subject: Subject) -> Findings:
        try:
            return self.measure(subject)
        except Unmeasurable as reason:
            return Findings(notes=[f"all of {self.name} is withheld: {reason}"])
