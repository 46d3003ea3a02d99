"""The list of sweeps, and a sweep's pages."""

import functools
import platform
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from cltheory_api.pages import plots
from cltheory_api.pages.visit import WHOLE_HEADER, TheVisit, Visit, Whole, loopback_port, version_of
from cltheory_api.routes.control import OwnSweep, extend_sweep, settle_sweep
from cltheory_api.routes.inputs import Cursor, Document
from cltheory_api.routes.turns import CHANGE
from cltheory_core.analysers.base import Analyser
from cltheory_core.registry import parts
from cltheory_service.collecting import grouped, spread
from cltheory_service.records import Trial
from cltheory_service.reports.content import Report
from cltheory_service.runtime.processes.ports import is_loopback
from cltheory_service.scaling.importance import FEWEST

router = APIRouter()

_PER_PAGE, _MOST_CONFIGURATIONS, _MOST_SEEDS = 50, 12, 4


@router.get("/")
def get_sweeps_page(visit: TheVisit, cursor: Cursor = None) -> Response:
    found = visit.service.sweeps(before=int(cursor) if cursor else None, limit=_PER_PAGE + 1)
    older = f"/?cursor={found[_PER_PAGE - 1].number}" if found[_PER_PAGE:] else None
    rows = [visit.service.progress(sweep.id) for sweep in found[:_PER_PAGE]]
    return visit.page("sweeps.html", rows=rows, older=older)


@router.get("/sweeps/{sweep_id}")
def get_report_page(visit: TheVisit, whole: Whole, sweep_id: str) -> Response:
    head = head_of(visit, sweep_id)
    if not whole:
        return visit.page("sweep.html", **head)
    reports, hurried = (
        visit.service.state.reports,
        visit.request.headers.get(WHOLE_HEADER) == "soon",
    )
    report = reports.soonest(sweep_id) if hurried else reports.of(sweep_id, exact=False)
    drawn = _watched(report)
    return visit.page(
        "overview.html",
        **head,
        report=report,
        plots=plots,
        drawn=drawn,
        curves=plots.curves(visit.service.curves([t.id for t in drawn]), drawn, report.naming),
        fewest=FEWEST,
    )


@router.get("/sweeps/{sweep_id}/metrics", name="get_tab")
@router.get("/sweeps/{sweep_id}/setup", name="get_tab")
def get_tab(visit: TheVisit, whole: Whole, sweep_id: str) -> Response:
    head, tab = head_of(visit, sweep_id), visit.request.url.path.rpartition("/")[2]
    if not whole:
        return visit.page("sweep.html", **head)
    report = visit.service.state.reports.of(sweep_id, exact=False)
    return visit.page(f"{tab}-tab.html", **head, report=report, plots=plots)


@router.get("/sweeps/{sweep_id}/progress")
def get_head(visit: TheVisit, sweep_id: str) -> Response:
    return visit.page("sweep-head.html", **head_of(visit, sweep_id))


@router.get("/progress")
def get_strip(visit: TheVisit, sweep: Annotated[list[str] | None, Query()] = None) -> Response:
    return visit.page("strip.html", **strip_of(visit, sweep or []))


@router.post("/sweeps/{sweep_id}/extend", dependencies=[CHANGE])
def preview_extension(visit: TheVisit, sweep: OwnSweep, body: Document) -> Response:
    plan = extend_sweep(visit.service, visit.request, sweep, body, dry_run=True)
    return visit.page("plan.html", plan=plan, added=True)


@router.post("/sweeps/{sweep_id}/settle", dependencies=[CHANGE])
def preview_settling(visit: TheVisit, sweep: OwnSweep) -> Response:
    plan = settle_sweep(visit.service, visit.request, sweep, b'{"dry_run": true}')
    return visit.page("settle-plan.html", settling=plan)


@router.get("/links")
def get_links(visit: TheVisit, sweep: str | None = None) -> Response:
    """How to reach MLflow and Ray."""
    service, here = visit.service, visit.request.url.hostname or ""
    return visit.page(
        "links.html",
        sweep=sweep and service.sweep(sweep),
        job=sweep and service.ray_job(sweep),
        ports=[*filter(None, map(loopback_port, (service.mlflow_url, service.ray_url)))],
        host=platform.node() if is_loopback(here) else here,
    )


def head_of(visit: Visit, sweep_id: str) -> dict[str, Any]:
    """Read it before the page's body, so that a change in between is not missed."""
    progress = visit.service.progress(sweep_id)
    return {
        "progress": progress,
        "sweep": progress.sweep,
        "at": version_of([progress]),
        "analysers": functools.partial(parts, Analyser),
    }


def strip_of(visit: Visit, sweep_ids: Sequence[str]) -> dict[str, Any]:
    """The same for a page that only names its sweeps."""
    watched = [visit.service.progress(one) for one in dict.fromkeys(sweep_ids)]
    return {"watched": watched, "at": version_of(watched)}


def _watched(report: Report) -> list[Trial]:
    """The trials whose curves are drawn. Those that are running get half of the room or more."""
    trials = [] if report.sweep.imported else report.trials
    begun = (trial for trial in trials if trial.step or trial.state == "running")
    configurations = grouped(begun, lambda trial: trial.configuration)
    running = {
        n: None for n, some in configurations.items() if any(t.state == "running" for t in some)
    }
    ended = [name for name in configurations if name not in running]
    chosen = spread([*running], _MOST_CONFIGURATIONS - min(len(ended), _MOST_CONFIGURATIONS // 2))
    chosen += spread(ended, _MOST_CONFIGURATIONS - len(chosen))
    return [
        t for name, some in configurations.items() if name in chosen for t in some[:_MOST_SEEDS]
    ]
