"""What a sweep has that a question could name, from a small part of its trials."""

from dataclasses import dataclass
from typing import Any

from cltheory_service.collecting import distinct_values, spread
from cltheory_service.records import Sweep
from cltheory_service.results.select import Selection, select
from cltheory_service.scaling.question import Question
from cltheory_service.scaling.summary import headlines
from cltheory_service.store import trials
from cltheory_service.store.database import Database

_SAMPLE = 60


@dataclass(frozen=True)
class Outline:
    sweep: Sweep
    parameters: dict[str, list[Any]]
    """Each one's distinct values."""
    metrics: list[str]
    questions: list[Question]
    """Those that its report answers."""


def outline(db: Database, sweep: Sweep) -> Outline:
    configurations = trials.configurations(db, sweep.id)
    finished = spread([one for _, one in configurations if one], _SAMPLE)
    sample = list(select(db, Selection([sweep.id], trials=finished)))
    return Outline(
        sweep,
        distinct_values(parameters for parameters, _ in configurations),
        sorted({metric for outcome in sample for metric in outcome.values}),
        headlines(sweep, sample),
    )
