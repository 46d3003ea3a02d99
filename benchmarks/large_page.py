"""How soon a browser shows the pages of a sweep of 10,000 trials."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import update

from benchmarks.findings import Finding
from benchmarks.reference import serving
from cltheory_core import configure, train
from cltheory_core.metrics import CONVERGED
from cltheory_service.service import SweepService
from cltheory_service.settings import Settings
from cltheory_service.store.tables import SweepRow, TrialRow
from cltheory_service.stored_state import open_state
from tests.browser import browsing
from tests.doubles import FixedCluster, plant

TRIAL = {"encoder": "linear", "dataset.dim": 64, "steps": 4}
GRID = {
    "d": [4, 8, 16, 32, 64],
    "N": [16, 32, 64, 128, 256],
    "temperature": {"min": 0.1, "max": 1, "count": 10},
    "augmentation_strength": [0.2, 0.4, 0.6, 0.8],
}
SEEDS, VISITS, MOST_SECONDS = 10, 3, 2
SIGHTS = {
    "": {
        "its state, controls and tabs": "#progress",
        "its answer": "#answer",
        "its plots": ".plot svg",
        "its verdicts": "#verdicts",
    },
    "/trials?metric=norm_cv": {"its trials, ranked by a metric": "#rows"},
}
FIRST_SCREEN = [*SIGHTS[""]][:2]


def of_ten_thousand_trials() -> Iterator[Finding]:
    """Each visit has an empty cache, and the first is to a service that has just started."""
    with tempfile.TemporaryDirectory() as scratch:
        sweep = planted(home := Path(scratch, "home"))
        with serving(home) as service, browsing() as new_page:
            for path, sights in SIGHTS.items():
                url = f"{service.urls['API']}/sweeps/{sweep}{path}"
                visits = [_visit(new_page(), url, [*sights.values()]) for _ in range(1 + VISITS)]
                for sight, (first, *later) in zip(sights, zip(*visits, strict=True), strict=True):
                    found = f"{first:.1f} s at first, and then {statistics.median(later):.1f} s"
                    target = f"within {MOST_SECONDS} s", first <= MOST_SECONDS
                    yield Finding(
                        f"10,000 trials: {sight}", found, *(target if sight in FIRST_SCREEN else ())
                    )


def planted(home: Path) -> str:
    """Each trial has the metrics of one real trial with the default analysers, with noise."""
    (real,) = train([configure(TRIAL | {"d": 16, "N": 64})])
    curves = {m.metric: m.value for m in real.measurements if m.step == 1}
    ends = {0: real.control, 4: {n: v for n, v in real.metrics.items() if n != CONVERGED}}
    with open_state(Settings(home=home)) as state:
        service, spec = (
            SweepService(state, FixedCluster(), "", "", ""),
            {"parameters": TRIAL | GRID},
        )
        sweep: str = plant(
            service, spec | {"seeds": SEEDS}, lambda _, step: ends.get(step, curves), 0.01
        )
        with state.db.write() as session:  # As if MLflow had it all.
            session.execute(update(TrialRow).values(mirror_due=False))
            session.execute(update(SweepRow).values(report_due=False))
    return sweep


def _visit(page: Any, url: str, selectors: list[str]) -> list[float]:
    began, seconds = time.perf_counter(), []
    page.goto(url, wait_until="commit")
    for selector in selectors:
        page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
        seconds.append(time.perf_counter() - began)
    page.close()
    return seconds
