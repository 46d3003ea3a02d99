"""What every analyser provides."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from cltheory_core.analysers.subject import LEAST_SAMPLES, Subject, TrialSubject, Unmeasurable
from cltheory_core.charts import Chart
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Split
from cltheory_core.encoders.projector import feature_count
from cltheory_core.metrics import (
    LAYERS,
    HeldOut,
    Layer,
    Measurement,
    Metric,
    on_layer,
    on_second_tower,
    on_split,
    without_variant,
)
from cltheory_core.notes import Note, withheld
from cltheory_core.part import Kind, Part

Step = Annotated[int, Field(ge=0, lt=1 << 31)]
EXTENT = frozenset({"steps", "validation", "both_layers"})
"""The options that say where else to measure, and so change no value."""
_BYTES_PER_OUTPUT = 28  # Two views in float32, and copies in float64.


@dataclass
class Findings:
    """What an analyser measured on one network. `Analyser.measure` returns one.

    Attributes:
        values: The values by metric name. Each name must be declared in the analyser's `metrics`. A
            value that is NaN or infinite is withheld, and a note says so.
        notes: Remarks to store with the trial, such as the reason that a value is missing.

    Example:
        >>> from cltheory import Findings
        >>> findings = Findings({"mean_length": 1.5}, ["The median needs more samples."])
        >>> findings.values
        {'mean_length': 1.5}
    """

    values: dict[str, float] = field(default_factory=dict)
    notes: list[Note | str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)

    def finite(self) -> Findings:
        """With a note in place of each value that is not."""
        kept = {name: float(v) for name, v in self.values.items() if math.isfinite(v)}
        lost = ((name, v) for name, v in self.values.items() if name not in kept)
        notes = [withheld(f"it came out as {value}", name) for name, value in lost]
        return Findings(kept, [*self.notes, *notes], self.charts)

    def noted(self, place: str, analyser: str) -> list[Note]:
        """Its notes as this analyser's, each after the words of `place`."""
        return [Note.model_validate(note).within(place, analyser) for note in self.notes]


@dataclass
class Analysis:
    """One analyser's findings at one step, fit to store."""

    measurements: list[Measurement]
    notes: list[Note]
    charts: list[Chart]

    def of_second_tower(self) -> Analysis:
        """Under the names that say so."""
        return Analysis(
            [replace(m, metric=on_second_tower(m.metric)) for m in self.measurements],
            [note.model_copy(update={"text": f"second tower, {note.text}"}) for note in self.notes],
            [c.model_copy(update={"title": f"{c.title} (second tower)"}) for c in self.charts],
        )


class Analyser(Part, ABC):
    """A set of measurements of one network.

    Subclass this to add measurements. Set `metrics`, and define `measure`, which cltheory calls
    before and after training. You may also define `claims`. Each pydantic field of the subclass is
    an option that a spec can set. docs/extending.md has the rules for every part.

    Attributes:
        metrics: The metrics that `measure` reports, as a tuple.
        samples: The number of held-out samples to measure on. Every subclass inherits this option.

    Example:
        >>> import cltheory
        >>> class Length(cltheory.Analyser):
        ...     metrics = (cltheory.Metric("mean_length", "Mean |z|."),)
        ...     def measure(self, subject):
        ...         z = subject.embeddings(self.samples, "clean")
        ...         return cltheory.Findings({"mean_length": float(z.norm(dim=-1).mean())})
        >>> spec = {"parameters": {"steps": 5}, "analysers": {Length: {"samples": 64}}}
        >>> cltheory.run(spec, progress=False).rows()[0]["mean_length"] > 0
        True
    """

    kind: ClassVar[Kind] = "analyser"
    metrics: ClassVar[tuple[Metric, ...]]
    compares_views: ClassVar[bool] = False
    """Whether it means nothing for a trial without an augmentation."""
    suits_densities: ClassVar[bool] = False
    """Whether it can measure a network that gives an energy, and no embedding."""
    suits_towers: ClassVar[bool] = False
    """Whether it can measure paired data, though it `compares_views`."""
    of_each_tower: ClassVar[bool] = True
    """Whether it measures one tower at a time, and not the two together."""

    samples: int = Field(16384, ge=32, le=1 << 22)
    """Number of held-out samples to measure on. A stored data set gives at most its held-out
    split."""
    steps: tuple[Step, ...] = ()
    """Further training steps at which to measure, besides step 0 and the last step."""
    validation: bool = False
    """Measure each metric that has a goal on validation data too, as `NAME:validation`. For stored
    data, validation uses one half of the held-out split, and `NAME:test` is measured on the other
    half."""
    both_layers: bool = False
    """Measure on the other side of the projector too, as `NAME:features` or `NAME:embedding`."""

    @abstractmethod
    def measure(self, subject: Subject) -> Findings:
        """Measure one network.

        On stored data this is called ten extra times, each time without one block of the held-out
        samples, to estimate the sampling noise.

        Args:
            subject: The source of the network's embeddings and features.

        Returns:
            The values of this analyser's `metrics`, and any notes.
        """

    def report(self, subject: TrialSubject, step: int) -> Analysis:
        """The finite findings, and a note for all that is withheld."""
        analysis = self._analyse(subject, step, None)
        for layer in LAYERS if self.both_layers else ():
            if any(metric.layer != layer for metric in self.metrics):
                other = self._analyse(subject.at(layer), step, layer)
                analysis.measurements += other.measurements
                analysis.notes += other.notes
                analysis.charts += other.charts
        return analysis

    def lacks(self, config: TrialConfig) -> str | None:
        """What this analyser needs and the trial does not have, or None if it suits the trial."""
        if config.objective.d_is_data_dimension and not self.suits_densities:
            return f"an embedding, and {config.objective.name} learns a density"
        if config.encoder.has_free_vectors:
            return f"held-out samples, and {config.encoder.name} knows only its one batch"
        towers = self.suits_towers and config.objective.two_towers
        if self.compares_views and not (config.has_views or towers):
            return "an objective with views"
        too_few = self.available(config) < LEAST_SAMPLES
        return f"at least {LEAST_SAMPLES} held-out samples" if too_few else None

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        """Whether it runs in a sweep of these trials that names no analysers."""
        return cls.provider is None

    def has_validation_data(self, config: TrialConfig) -> bool:
        """Whether `validation` can give values for this trial."""
        return True

    def available(self, config: TrialConfig) -> int:
        """How many held-out samples there will be."""
        return (
            self.samples
            if (stored := config.dataset.info.held_out_size) is None
            else min(self.samples, stored)
        )

    def lacks_batches(self, config: TrialConfig, batches: int, n: int) -> str | None:
        """As `lacks`, if the held-out samples do not fill so many batches of n."""
        if (have := self.available(config)) >= (needed := batches * n):
            return None
        return f"{needed} held-out samples for N = {n}, but `samples` and the data allow {have}"

    def peak_bytes(self, config: TrialConfig) -> int:
        """Roughly, for its outputs on all its samples, their copies, and their covariance."""
        layers = LAYERS if self.both_layers else {metric.layer for metric in self.metrics}
        width, rows = config.training.d, self.available(config)
        if "features" in layers:  # It may be fitted on the whole training split.
            own = feature_count(config.encoder, config.dataset.info.shape, width)
            width, rows = max(width, own), max(rows, config.dataset.info.train_size or 0)
        return _BYTES_PER_OUTPUT * width * (rows + min(rows, width))

    def nothing(self, why: object) -> Findings:
        return Findings(notes=[withheld(why, words=f"all of {self.name} is")])

    def _analyse(self, subject: TrialSubject, step: int, other: Layer | None) -> Analysis:
        """Each metric at its own layer, or those whose own is not `other` at that one."""
        config, own = subject.config, {metric.name: metric.layer for metric in self.metrics}
        place = f"step {step}, on the {other}: " if other else f"step {step}: "
        if other and (lack := "2 dimensions" if config.training.d < 2 else self.lacks(config)):
            return Analysis([], self.nothing(f"it needs {lack}").noted(place, self.name), [])
        findings = self._attempt(subject)
        values = {on_layer(n, other): v for n, v in findings.values.items()}
        noise = {on_layer(n, other): v for n, v in self._held_out(subject, findings).items()}
        for split in self._further_splits(config, step):
            again = self._again(subject.on(split))
            for name, held_out in self._held_out(subject.on(split), again).items():
                noise[on_split(on_layer(name, other), split)] = held_out
            values |= {on_split(on_layer(n, other), split): v for n, v in again.values.items()}
            again.notes = [note for note in again.notes if note not in findings.notes]
            findings.notes += again.noted(f"on {split} data, ", self.name)
        measurements = [
            Measurement(name, step, other or layer, value, noise.get(name))
            for name, value in values.items()
            if (layer := own[without_variant(name)]) != other
        ]
        suffix = f" ({other})" if other else ""
        charts = [
            chart.model_copy(update={"step": step, "title": chart.title + suffix})
            for chart in findings.charts
        ]
        return Analysis(measurements, findings.noted(place, self.name), charts)

    def _held_out(self, subject: TrialSubject, findings: Findings) -> dict[str, HeldOut]:
        """Of each value that depends on stored held-out samples, by leaving out each block."""
        replicates = subject.replicates() if findings.values else []
        if not replicates or (blocks := subject.blocks(subject.scored, self.samples)) is None:
            return {}
        again, found = [self._attempt(one).values for one in replicates], {}
        shares = {metric.name for metric in self.metrics if metric.is_share}
        for name, value in findings.values.items():
            shifts = tuple(float(f"{one[name] - value:.4g}") for one in again if name in one)
            if len(shifts) < len(again):
                found[name] = HeldOut(len(blocks))
            elif any(shifts) or name in shares:
                found[name] = HeldOut(len(blocks), shifts)
        return found

    def _further_splits(self, config: TrialConfig, step: int) -> Iterator[Split]:
        if self.validation and (step or not config.training.steps):
            yield "validation"
        if self.validation and config.dataset.info.held_out_size is not None:
            yield "test"  # The held-out values include validation's.

    def _again(self, subject: Subject) -> Findings:
        """The metrics that have a goal, and what their laws read, on the subject's split."""
        chosen = [metric for metric in self.metrics if metric.goal]
        wanted = {metric.name for metric in chosen}
        if subject.scored == "test":
            wanted |= {m.law.given_by for m in chosen if m.law and m.law.given_by}
        again = self._attempt(subject) if wanted else Findings()
        return Findings({n: v for n, v in again.values.items() if n in wanted}, again.notes)

    def _attempt(self, subject: Subject) -> Findings:
        try:
            return self.measure(subject).finite()
        except Unmeasurable as reason:
            return self.nothing(reason)


def analysis_bytes(analysers: Iterable[Analyser], config: TrialConfig) -> int:
    """A pack's trials and their analysers take turns, so the largest counts."""
    return max((analyser.peak_bytes(config) for analyser in analysers), default=0)


def deciding(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an analyser's options that decide its values."""
    return {name: value for name, value in options.items() if name not in EXTENT}
