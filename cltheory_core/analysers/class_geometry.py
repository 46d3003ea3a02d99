"""What the analysers of classes' geometry share."""

from __future__ import annotations

from abc import abstractmethod

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.subject import Subject, Unmeasurable
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Split
from cltheory_core.metrics import on_split


class ClassGeometry(Analyser):
    """Measures clean held-out samples, and as `NAME:train` a stored data set's training split."""

    @abstractmethod
    def measure_split(self, subject: Subject, split: Split, count: int) -> Findings:
        """Raises `Unmeasurable`."""

    def lacks(self, config: TrialConfig) -> str | None:
        return super().lacks(config) if config.dataset.info.classes else "labelled data"

    def measure(self, subject: Subject) -> Findings:
        findings = self.measure_split(subject, subject.scored, self.samples)
        if subject.of_a_trial and (size := subject.config.dataset.info.train_size):
            try:
                trained_on = self.measure_split(subject, "train", size)
            except Unmeasurable as reason:
                trained_on = Findings(notes=[f"all of {self.name} is withheld: {reason}"])
            findings.values |= {on_split(n, "train"): v for n, v in trained_on.values.items()}
            findings.notes += [f"on training data, {note}" for note in trained_on.notes]
            findings.charts = [
                chart.model_copy(update={"title": f"{chart.title}, {split} split"})
                for split, own in (("training", trained_on), ("held-out", findings))
                for chart in own.charts
            ]
        return findings
