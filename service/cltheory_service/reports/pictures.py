"""Which figures a report shows. Each is drawn only when it is first asked for."""

import contextlib
import functools
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from statistics import fmean
from typing import TypeVar

from cltheory_core.configuration.analysers import all_metrics
from cltheory_core.metrics import shown_variants
from cltheory_core.training import convergence
from cltheory_service.errors import NotFound
from cltheory_service.figures import canvas, charts, curves, heatmap, scaling
from cltheory_service.figures.canvas import Format
from cltheory_service.records import Trial
from cltheory_service.results.charts import stored_charts
from cltheory_service.results.labels import named, trial_name
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.grouping import group
from cltheory_service.scaling.schemas import Scaling
from cltheory_service.scaling.wording import footnotes
from cltheory_service.store import trials
from cltheory_service.store.database import Database
from cltheory_workers.storage import Storage

MOST_PANELS, MOST_ARMS = 12, 4
Item = TypeVar("Item")


class Picture:
    def __init__(self, key: str, caption: str, draw: Callable[[Format], bytes]) -> None:
        self.key, self.caption = key, caption
        self._draw, self._drawing = functools.cache(draw), threading.Lock()

    def draw(self, file_format: Format) -> bytes:
        """Once, however many ask at the same time."""
        with self._drawing:
            return self._draw(file_format)


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """All of them, or so many from the first to the last. The first few would be much alike."""
    if len(items) <= most:
        return list(items)
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


def most_series(answer: Scaling) -> int:
    """With two axes, each has a panel for either and a heat map."""
    return MOST_PANELS if len(answer.by) == 1 else MOST_PANELS // 3


def scaling_pictures(answer: Scaling) -> Iterator[Picture]:
    """With two axes, a figure for each series. With one, the series share a figure."""
    shown = [(name, one) for name, one in named(answer.series, answer.swept) if one.points[1:]]
    shown = spread(shown, most_series(answer))
    for index, row in enumerate([[one] for one in shown] if len(answer.by) > 1 else [shown]):
        if panels := [*scaling.panels(answer, row), *heatmap.panels(answer, row)]:
            key, notes = scaling.key([one for _, one in row]), footnotes(answer, row)
            draw = functools.partial(canvas.render, panels, key=key, notes=notes, columns=3)
            caption = f"{answer.metric} by {' and '.join(answer.by)}"
            yield Picture(f"scaling-{_in_an_address(answer.metric)}-{index}", caption, draw)


def _in_an_address(metric: str) -> str:
    """An expression or a table's column may hold a slash, or any other character."""
    return re.sub(r"[^\w.:]", lambda found: f"-{ord(found[0]):x}-", metric, flags=re.ASCII)


def arms(outcomes: Sequence[Outcome], swept: Collection[str]) -> list[tuple[str, list[Trial]]]:
    """The trials that have trained or have results, in sets that differ only in d, N and seed."""
    groups = group([o for o in outcomes if o.trial.step or o.values], ["d", "N"], [])
    return [(name, [o.trial for o in one.outcomes]) for name, one in named(groups, swept)]


def curve_picture(db: Database, index: int, name: str, members: Sequence[Trial]) -> Picture | None:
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
    return Picture(f"curves-{index}", name, functools.partial(curves.draw, ordered))


def analyser_picture(
    db: Database, storage: Storage, index: int, members: Sequence[Trial], naming: Sequence[str]
) -> Picture | None:
    """Of the first seed at the largest d and N, where the theory should hold best."""
    if finished := [trial for trial in members if trial.state == "finished"]:
        trial = max(finished, key=lambda t: (t.parameters["d"], t.parameters["N"], -t.seed))
        with contextlib.suppress(NotFound):
            if found := stored_charts(db, storage, trial.id):
                caption = f"{trial_name(trial.parameters, trial.seed, naming)} ({trial.id})"
                draw = functools.partial(charts.draw, found, trial.step, alone=not trial.step)
                return Picture(f"analysers-{index}", caption, draw)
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
