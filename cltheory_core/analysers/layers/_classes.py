"""What the analysers of classes' geometry share."""

from abc import abstractmethod

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.subject import Subject, TrialSubject, Unmeasurable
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
        size = subject.config.dataset.info.train_size
        # Given embeddings' training rows need not be what their network trained on.
        if isinstance(subject, TrialSubject) and size:
            try:
                trained_on = subject.for_all_blocks(
                    self, lambda: self.measure_split(subject, subject.labelled("train"), size)
                )
            except Unmeasurable as reason:
                trained_on = self.nothing(reason)
            findings.values |= {on_split(n, "train"): v for n, v in trained_on.values.items()}
            findings.notes += trained_on.noted("on training data, ", self.name)
            findings.charts = [
                chart.model_copy(update={"title": f"{chart.title}, {split} split"})
                for split, own in (("training", trained_on), ("held-out", findings))
                for chart in own.charts
            ]
        return findings
