"""All that a sweep's report says, worked out from SQL at one revision."""

from __future__ import annotations

import functools
import itertools
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cltheory_core.metrics import COLLAPSED, CONVERGED, split_layer
from cltheory_core.problems import InvalidInput
from cltheory_service.claims.overview import set_aside
from cltheory_service.claims.query import claims_of, verdicts
from cltheory_service.collecting import distinct_values, spread
from cltheory_service.records import Progress, Sweep, Trial
from cltheory_service.reports.conclusion import conclusion
from cltheory_service.results.labels import (
    Gathered,
    distinguishing,
    gather,
    named,
    shared,
    trial_name,
)
from cltheory_service.results.outcome import Outcome, swept_in
from cltheory_service.results.outline import outline
from cltheory_service.results.quantity import quantity
from cltheory_service.results.select import Selection, select
from cltheory_service.scaling.collapse import FIGURES, collapses
from cltheory_service.scaling.grouping import group
from cltheory_service.scaling.importance import search_of
from cltheory_service.scaling.query import scaling
from cltheory_service.scaling.ranking import rank
from cltheory_service.scaling.schemas import Ranking, Scaling, Series
from cltheory_service.scaling.summary import headlines
from cltheory_service.store import analyses, trials
from cltheory_service.store.database import Database
from cltheory_workers.storage import Storage

if TYPE_CHECKING:
    from cltheory_service.reports.pictures import Figures

_MOST_LISTED, _MOST_ARMS, MOST_TRIALS = 40, 4, 10_000
_SPLITS = {"train": "training split", "validation": "validation split", "test": "test split"}


@dataclass(frozen=True)
class MetricSection:
    answer: Scaling
    meaning: str
    listed: list[tuple[str, Series]]

    @property
    def notes(self) -> Gathered:
        """That a lone point has no fit goes without saying."""
        return gather(
            (name, [note for note in one.notes if one.points[1:] or note != one.why_no_fit])
            for name, one in self.listed
        )


@dataclass(frozen=True)
class Fault:
    """Trials that ended with the same last line of error."""

    state: str
    summary: str
    error: str
    trials: list[tuple[str, Trial]]


def meaning_of(metric: str) -> str:
    if (asked := quantity(metric)).expression:
        return asked.definition.meaning
    place = _SPLITS.get(metric.rpartition(":")[2]) or split_layer(metric)[1]
    return (f"On the {place}: " if place else "") + asked.definition.meaning


def _ranking(sweep: Sweep, outcomes: Sequence[Outcome]) -> tuple[Ranking | None, str | None]:
    """Or why there is none. A grid may name a metric that has no goal, only to ask about it."""
    if not (aim := sweep.definition.get("metric")):
        return None, None
    asked = quantity(aim["name"])
    metric, analyser = asked.definition, any(asked.measurers)
    is_grid = sweep.definition.get("method", "grid") == "grid"
    if is_grid and analyser and not (metric.goal or "goal" in aim):
        return None, None
    try:
        return rank(sweep, outcomes), None
    except InvalidInput as error:
        return (
            None,
            f"{error.problems[0].cause}; {error.problems[0].fix}"
            if "goal" in aim or not is_grid
            else None,
        )


def _bounded(db: Database, sweep: Sweep) -> tuple[Selection, str | None]:
    """The trials that a report reads, and what that leaves out. It drops only whole seeds."""
    sizes = trials.count_by_seed(db, sweep.id)
    totals = list(itertools.accumulate(sizes.values()))
    if (kept := sum(total <= MOST_TRIALS for total in totals)) == len(sizes):
        return Selection([sweep.id]), None
    covered = f"the first {kept:,} of the {len(sizes):,} seeds" if kept else "none of them"
    limitation = (
        f"A report reads at most {MOST_TRIALS:,} trials, and this sweep has {totals[-1]:,}, so it "
        f"covers {covered}. The commands scaling, claims, best and results cover them all."
    )
    return Selection([sweep.id], last_seed=[-1, *sizes][kept]), limitation


def _leading(db: Database, sweep: Sweep) -> set[str]:
    """The stored metrics behind its first answer and its ranking, with their law and warnings."""
    asked = [question.metric for question in outline(db, sweep).questions[:1]]
    asked += [quantity(aim["name"])] if (aim := sweep.definition.get("metric")) else []
    read = [metric for one in asked for metric in one.metrics]
    references = (metric.definition.reference for metric in read)
    return {*read, *filter(None, references), COLLAPSED, CONVERGED, *FIGURES}


class Report:
    def __init__(
        self, db: Database, storage: Storage, sweep: Sweep, progress: Progress, brief: bool = False
    ) -> None:
        """A `brief` one reads and answers only its first metric, and has no verdicts."""
        self.sweep, self.progress, self._db, self._storage = sweep, progress, db, storage
        selection, self.limitation = _bounded(db, sweep)
        self.brief = brief
        outcomes = list(
            select(db, replace(selection, metrics=_leading(db, sweep) if brief else None))
        )
        self.trials = [outcome.trial for outcome in outcomes]
        configurations = [*{repr(t.parameters): t.parameters for t in self.trials}.values()]
        self.swept = swept_in(outcomes)
        self.naming = distinguishing(configurations, self.swept)
        self.collapses = collapses(outcomes, self.naming)
        self.ranking, self.why_no_ranking = _ranking(sweep, outcomes)
        self.is_search = bool(self.ranking) and sweep.definition.get("method", "grid") != "grid"
        """A search's scattered points make no series, so its ranking is its answer."""
        claims = [] if self.is_search or brief else claims_of(sweep, outcomes)
        curves = functools.partial(trials.curves, db)
        self.verdicts, self.inapplicable = set_aside(verdicts(curves, sweep, outcomes, claims))
        questions = [] if self.is_search else headlines(sweep, outcomes)[: 1 if brief else None]
        self.metrics = [
            MetricSection(
                answer,
                "" if sweep.imported else meaning_of(answer.metric),
                named(answer.series, self.swept)[:_MOST_LISTED],
            )
            for answer in (scaling(outcomes, question) for question in questions)
        ]
        self.lead = self.metrics[0].answer if self.metrics else None
        """The answer to the spec's first question."""
        self.conclusion = conclusion(outcomes, self.lead, self.ranking, self.verdicts)
        searched = self.ranking if self.is_search else None
        self.search = searched and search_of(sweep, outcomes, searched)
        begun = [] if sweep.imported or brief else [o for o in outcomes if o.trial.step or o.values]
        arms = named(group(begun, ["d", "N"], []), self.swept)
        self.arms_left_out = max(0, len(arms) - _MOST_ARMS)
        self.arms = [(n, [o.trial for o in one.outcomes]) for n, one in spread(arms, _MOST_ARMS)]
        """Some of the trials that have begun, in sets that differ only in d, N and seed."""
        self._figures: Figures | None = None
        self._choosing = threading.Lock()
        self.faults = self._faults(db)
        self.trial_notes = Counter(note.text for trial in self.trials for note in trial.notes)

    def describes(self, now: Progress, *, exact: bool) -> bool:
        """Whether it still holds. Only failed trials link to their runs."""
        facts = {"sweep", "counts", "analyses", "revision" if exact else "ended_revision"}
        facts |= {"mirrored"} if self.faults else set()
        return all(getattr(self.progress, fact) == getattr(now, fact) for fact in facts)

    @property
    def shared_notes(self) -> Gathered:
        """Those that every metric has."""
        return shared([section.notes for section in self.metrics if section.listed])

    @property
    def figures(self) -> Figures:
        """Those of the saved file."""
        from cltheory_service.reports.pictures import Figures  # Imports matplotlib, which is slow.

        with self._choosing:
            self._figures = self._figures or Figures(self._db, self._storage, self)
            return self._figures

    @property
    def examples(self) -> list[Trial]:
        """Of each arm, the first seed at the largest d and N, where the theory should hold best."""
        arms = ([t for t in members if t.state == "finished"] for _, members in self.arms)
        return [
            max(arm, key=lambda t: (t.parameters["d"], t.parameters["N"], -t.seed))
            for arm in arms
            if arm
        ]

    @property
    def parameters(self) -> dict[str, list[object]]:
        """Each one's distinct values, those that vary first."""
        seen = distinct_values(trial.parameters | {"seed": trial.seed} for trial in self.trials)
        return dict(sorted(seen.items(), key=lambda item: len(item[1]) == 1))

    @property
    def provenance(self) -> list[str]:
        """Each distinct setting in which trials ran."""
        origins = (trial.provenance for trial in self.trials if trial.provenance)
        lines = (
            f"{o['device']} ({o['device_name']}), numerics version {o['numerics_version']}, "
            + ", ".join(f"{name} {version}" for name, version in o["versions"].items())
            for o in origins
        )
        return list(dict.fromkeys(lines))

    def _faults(self, db: Database) -> list[Fault]:
        by_id = {trial.id: trial for trial in self.trials}
        errors: list[tuple[str, str | None, Trial]] = [
            (trial.state, trial.error, trial) for trial in self.trials
        ]
        errors += [
            ("analysis failed", analysis.error, by_id[analysis.trial_id])
            for analysis in analyses.failed(db, self.sweep)
            if analysis.trial_id in by_id
        ]
        faults: dict[tuple[str, str], Fault] = {}
        for state, error, trial in errors:
            if error and error.strip():
                summary = error.strip().splitlines()[-1]
                fault = faults.setdefault((state, summary), Fault(state, summary, error, []))
                fault.trials.append((trial_name(trial.parameters, trial.seed, self.naming), trial))
        return sorted(faults.values(), key=lambda fault: -len(fault.trials))
