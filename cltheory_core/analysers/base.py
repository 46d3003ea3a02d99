"""What every analyser provides."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from pydantic import Field

from cltheory_core.analysers.subject import Subject, Unmeasurable
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import Measurement, Metric, without_variant
from cltheory_core.registry import Kind, Part


@dataclass
class Findings:
    """Values by metric name, and the reason for each value that is withheld."""

    values: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Analyser(Part, ABC):
    """A set of measurements of one network."""

    kind: ClassVar[Kind] = "analyser"
    metrics: ClassVar[tuple[Metric, ...]]

    samples: int = Field(16384, ge=32, le=1 << 22)
    """Held-out samples to measure on. A stored data set gives at most its held-out split."""

    @abstractmethod
    def measure(self, subject: Subject) -> Findings: ...

    def report(self, subject: Subject, step: int) -> tuple[list[Measurement], list[str]]:
        """The finite findings, and a note for all that is withheld."""
        try:
            findings = self.measure(subject)
        except Unmeasurable as reason:
            findings = Findings(notes=[f"all of {self.name} is withheld: {reason}"])
        layers = {metric.name: metric.layer for metric in self.metrics}
        measurements = []
        for name, value in findings.values.items():
            if math.isfinite(value):
                layer = layers[without_variant(name)]
                measurements.append(Measurement(name, step, layer, float(value)))
            else:
                findings.notes.append(f"{name} is withheld: it came out as {value}")
        return measurements, [f"step {step}: {note}" for note in findings.notes]

    def lacks(self, config: TrialConfig) -> str | None:
        """What this analyser needs and the trial does not have, or None if it suits the trial."""
        return "at least 32 held-out samples" if self.available(config) < 32 else None

    def available(self, config: TrialConfig) -> int:
        """How many held-out samples there will be."""
        return min(self.samples, config.dataset.info.held_out_size or self.samples)
