"""Which figures a saved report shows. Each is drawn only when it is first asked for."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from cltheory_core.configuration.analysers import all_metrics
from cltheory_core.metrics import shown_variants
from cltheory_core.training import convergence
from cltheory_service.collecting import spread
from cltheory_service.errors import NotFound
from cltheory_service.figures import canvas, charts, curves, heatmap, scaling
from cltheory_service.figures.canvas import Format
from cltheory_service.records import Trial
from cltheory_service.results.charts import stored_charts
from cltheory_service.results.labels import named, trial_name
from cltheory_service.scaling.schemas import Scaling
from cltheory_service.scaling.wording import footnotes
from cltheory_service.store import trials
from cltheory_service.store.database import Database
from cltheory_workers.storage import Storage

if TYPE_CHECKING:
    from cltheory_service.reports.content import Report

_MOST_PANELS = 12


class Picture:
    def __init__(self, caption: str, draw: Callable[[Format], bytes]) -> None:
        self.caption, self._draw, self._drawing = caption, functools.cache(draw), threading.Lock()

    def svg(self) -> bytes:
        """Drawn once, however many ask at the same time."""
        with self._drawing:
            return self._draw("svg")


class Figures:
    def __init__(self, db: Database, storage: Storage, report: Report) -> None:
        self.scaling = {s.answer.metric: [*_scaling_pictures(s.answer)] for s in report.metrics}
        self.curves = [*filter(None, (_curve_picture(db, *arm) for arm in report.arms))]
        charted = (_analyser_picture(db, storage, one, report.naming) for one in report.examples)
        self.analyses = [*filter(None, charted)]

    def __iter__(self) -> Iterator[Picture]:
        return itertools.chain(*self.scaling.values(), self.curves, self.analyses)

    @staticmethod
    def most_series(answer: Scaling) -> int:
        """With two axes, each has a panel for either and a heat map."""
        return _MOST_PANELS if len(answer.by) == 1 else _MOST_PANELS // 3


def _scaling_pictures(answer: Scaling) -> Iterator[Picture]:
    """With two axes, a figure for each series. With one, the series share a figure."""
    shown = [(name, one) for name, one in named(answer.series, answer.swept) if one.points[1:]]
    shown = spread(shown, Figures.most_series(answer))
    for row in [[one] for one in shown] if len(answer.by) > 1 else [shown]:
        if panels := [*scaling.panels(answer, row), *heatmap.panels(answer, row)]:
            key, notes = scaling.key([one for _, one in row]), footnotes(answer, row)
            draw = functools.partial(canvas.render, panels, key=key, notes=notes, columns=3)
            yield Picture(f"{answer.metric} by {' and '.join(answer.by)}", draw)


def _curve_picture(db: Database, name: str, members: Sequence[Trial]) -> Picture | None:
    """The training curves, and the headline metrics of analysers that ran in mid-training."""
    kept = [trial for trial in members if trial.state in ("running", "finished")] or members
    watched = {
        a for trial in kept for a, options in trial.analysers.items() if options.get("steps")
    }
    found = {}
    for metric, analyser in all_metrics().values():
        if metric in convergence.METRICS:  # They have one point.
            continue
        if analyser is None or (analyser in watched and metric.headline):
            for shown in shown_variants(metric.name) if analyser else [metric.name]:
                stored = trials.curves(db, [trial.id for trial in kept], shown)
                if means := _mean_curves(kept, stored):
                    found[shown] = means
    if not found:
        return None
    ordered = dict(sorted(found.items(), key=lambda item: not item[0].startswith("train.")))
    return Picture(name, functools.partial(curves.draw, ordered))


def _analyser_picture(
    db: Database, storage: Storage, trial: Trial, naming: Sequence[str]
) -> Picture | None:
    with contextlib.suppress(NotFound):
        if found := stored_charts(db, storage, trial.id):
            caption = f"{trial_name(trial.parameters, trial.seed, naming)} ({trial.id})"
            draw = functools.partial(charts.draw, found, trial.step, alone=not trial.step)
            return Picture(caption, draw)
    return None


def _mean_curves(members: Sequence[Trial], stored: dict[str, dict[int, float]]) -> curves.Curves:
    """Over seeds, at the steps that all of a cell's seeds have reached."""
    cells = defaultdict(list)
    for trial in (trial for trial in members if trial.id in stored):
        cells[trial.parameters["d"], trial.parameters["N"]].append(stored[trial.id])
    return {
        cell: {s: fmean(c[s] for c in seeds) for s in seeds[0] if all(s in c for c in seeds)}
        for cell, seeds in cells.items()
    }
