"""What every analyser provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from pydantic import Field

from cltheory_core.analysers.subject import Subject
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import Metric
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

    def lacks(self, config: TrialConfig) -> str | None:
        """What this analyser needs and the trial does not have, or None if it suits the trial."""
        return "at least 32 held-out samples" if self.available(config) < 32 else None

    def available(self, config: TrialConfig) -> int:
        """How many held-out samples there will be."""
        return min(self.samples, config.dataset.info.held_out_size or self.samples)
