"""The trials of a series that count, and an account of those that do not."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import TypeAlias

from cltheory_service.collecting import grouped
from cltheory_service.records import OPEN
from cltheory_service.results.noisy import noise_of_mean
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import quantity
from cltheory_service.scaling.collapse import collapse_note
from cltheory_service.scaling.seeds import UNKNOWN_NOISE, Cells

TrialsByCell: TypeAlias = Mapping[tuple[float, ...], Sequence[Outcome]]
_LOST = {
    "diverged": "diverged",
    "failed": "failed",
    "cancelled": "were cancelled",
    "stopped": "were stopped early",
}


class Sample:
    """A trial counts if it finished with all these metrics, and its training counts only once."""

    def __init__(self, outcomes: Sequence[Outcome], metrics: Sequence[str]) -> None:
        def status(outcome: Outcome) -> str:
            if outcome.trial.state != "finished":
                return outcome.trial.state
            return "counted" if all(name in outcome.values for name in metrics) else "unmeasured"

        asked = [one for name in metrics for one in quantity(name).metrics]
        read = [one.definition for one in asked]
        names = {name for metric in read for name in (metric.name, metric.reference) if name}

        def faults(outcome: Outcome) -> list[str]:
            notes = (note for note in outcome.trial.notes if note.kind in ("withdrawn", "doubtful"))
            return [note.text for note in notes if any(map(note.concerns, names))]

        def flaws(outcome: Outcome) -> tuple[bool, bool, bool]:
            return status(outcome) != "counted", bool(faults(outcome)), outcome.converged is None

        # The same training in two sweeps is one observation. Its earliest sound copy stands.
        distinct: dict[str, Outcome] = {}
        for outcome in sorted(outcomes, key=flaws):
            distinct.setdefault(outcome.trial.fingerprint, outcome)
        self._all, self._repeats = outcomes, len(outcomes) - len(distinct)
        self.distinct = list(distinct.values())
        self.counted = [outcome for outcome in self.distinct if status(outcome) == "counted"]
        self.excluded = {"diverged": 0, **Counter(map(status, self.distinct))}
        self.excluded.pop("counted", None)
        self.faults = [*dict.fromkeys(note for o in self.distinct for note in faults(o))]
        owners = {one.measurers[0] for one in asked}
        self._second_data = {
            (analyser, str(options["dataset"]).partition("@")[0])
            for outcome in self.counted
            for analyser, options in outcome.trial.analysers.items()
            if analyser in owners and options.get("dataset")
        }
        self.collapse = collapse_note(self.counted)
        values = (outcome.values[name] for outcome in self.counted for name in metrics)
        self._lacks_noise = any(map(math.isnan, noise_of_mean([*values]).values()))
        self.waiting = sum(self.excluded.get(state, 0) for state in OPEN)

    def cells(self, axes: Sequence[str]) -> TrialsByCell:
        found = grouped(self.counted, lambda o: tuple(o.trial.parameters[axis] for axis in axes))
        return dict(sorted(found.items()))

    def caveats(self, tied: Sequence[str] = ()) -> list[str]:
        notes = list(dict.fromkeys(n for o in self._all for n in (*o.trial.cautions, *o.notes)))
        notes = [*filter(None, [self.collapse]), *self.faults, *notes]
        notes += [
            f"{who} measures it on the data set {name}" for who, name in sorted(self._second_data)
        ]
        if self.counted and not any(
            o.sweep.imported or o.trial.parameters["steps"] for o in self.counted
        ):
            notes.append("its trials take no steps, so each control is the result itself")
        if late := sum(outcome.converged is False for outcome in self.counted):
            moving = "their loss never fell, or still moved in the second half of training"
            share = f"{late} of the series' {len(self.counted)} trials"
            notes.append(f"{share} are not seen to converge: {moving}")
        if self._lacks_noise:
            notes.append(f"no interval: {UNKNOWN_NOISE}")
        if tied:
            notes.append(f"the spec ties {', '.join(tied)} to the axes, so the fit includes that")
        if self.waiting:
            notes.append(f"provisional: {self.waiting} of the series' trials have yet to end")
        for state, what in _LOST.items():
            if lost := self.excluded.get(state):
                notes.append(f"{lost} of its trials {what}, and are left out")
        if self.excluded.get("unmeasured"):
            notes.append(
                f"{self.excluded['unmeasured']} of its trials have no such value at this step and "
                "layer; a trial's notes give the reason for any value that is withheld"
            )
        if self._repeats:
            notes.append(
                f"{self._repeats} trials repeat others of the same fingerprint, and count once"
            )
        return notes


def by_seed(cells: TrialsByCell, value: Callable[[Outcome], float | None]) -> Cells | None:
    """None if a cell has no value at all."""
    values = {
        at: {o.trial.seed: found for o in cell if (found := value(o)) is not None}
        for at, cell in cells.items()
    }
    return values if all(values.values()) else None


def mean_of_all(values: Sequence[float | None]) -> float | None:
    """None if any is missing: a mean of fewer seeds would not match the one beside it."""
    present = [value for value in values if value is not None]
    return fmean(present) if len(present) == len(values) else None
