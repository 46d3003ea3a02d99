"""A sweep's table of trials, and one trial's page."""

import contextlib
import csv
import io
import math
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response

from cltheory_api.pages import plots
from cltheory_api.pages.sweep import head_of, strip_of
from cltheory_api.pages.visit import OPTIONS, TheVisit, Visit, Whole, choices, tidy_address
from cltheory_api.routes.inputs import Step, TheService, selection
from cltheory_api.routes.media import download
from cltheory_api.routes.trials import get_trial
from cltheory_core.problems import InvalidInput
from cltheory_service.errors import NotFound
from cltheory_service.reports.content import meaning_of
from cltheory_service.results.labels import as_text, trial_name
from cltheory_service.results.listing import map_of, ordered
from cltheory_service.results.outline import Outline
from cltheory_service.results.quantity import quantity, worked_out
from cltheory_service.results.select import Selection
from cltheory_service.scaling.scales import scale_setters
from cltheory_workers.messages import WEIGHTS

router = APIRouter()

PER_PAGE, _MOST_METRICS, _MOST_LEVELS = 50, 4, 24


@router.get("/sweeps/{sweep_id}/trials", dependencies=[Depends(tidy_address)])
def get_table(
    visit: TheVisit,
    whole: Whole,
    sweep_id: str,
    chosen: Annotated[Selection, Depends(selection("metric", "sort", "order", "page"))],
    metric: str | None = None,
    sort: str | None = None,
    order: Literal["asc", "desc"] | None = None,
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    head = head_of(visit, sweep_id)
    if not whole:
        return visit.page("sweep.html", **head)
    outline = visit.service.outline(sweep_id)
    states = [state for state, count in head["progress"].counts.items() if count]
    offered = choices({"state": states} | _varying(outline), chosen.filters)
    context = head | {"outline": outline, "offered": offered, "plots": plots}
    try:
        chosen = replace(chosen, sweeps=[sweep_id])
        context |= _table(visit, outline, chosen, metric, sort or metric, order, page)
    except InvalidInput as error:
        context["problems"] = error.problems
    return visit.page("trials-tab.html", **context)


def _varying(outline: Outline) -> dict[str, list[Any]]:
    return {n: outline.parameters[n] for n in outline.sweep.varying if n in outline.parameters}


def _table(
    visit: Visit,
    outline: Outline,
    chosen: Selection,
    metric: str | None,
    sort: str | None,
    order: str | None,
    page: int,
) -> dict[str, Any]:
    """Every trial is read with the two columns that matter, and only one page with them all."""
    service = visit.service
    asked = [quantity(metric, "metric", service.vocabulary(chosen.sweeps))] if metric else []
    usual = [question.metric for question in outline.questions[:_MOST_METRICS]]
    columns = {str(one): one for one in (*asked, *usual)}
    mapped, by = [*columns.values()][:1], columns.get(sort or "")
    needed = [*mapped, *filter(None, [by])]
    stored = {name for one in needed for name in one.metrics}
    every = worked_out(service.results(replace(chosen, metrics=stored)), needed)
    goals = {name: one.definition.goal for name, one in columns.items()}
    if (aim := outline.sweep.definition.get("metric")) and "goal" in aim:
        goals[aim["name"]] = aim["goal"]
    descending = order == "desc" if order else goals.get(sort or "") == "maximize"
    pages = max(1, math.ceil(len(every) / PER_PAGE))
    start = (min(page, pages) - 1) * PER_PAGE
    first = ordered(every, sort or "trial", descending=descending)[start : start + PER_PAGE]
    read = service.results(replace(chosen, filters={}, trials=[one.trial.id for one in first]))
    rows = {one.trial.id: one for one in worked_out(read, columns.values())}
    axes = [axis for question in outline.questions[:1] for axis in question.by]
    axes = axes if outline.sweep.imported else ["d", "N"]
    sizes = [len(outline.parameters[axis]) for axis in axes]
    drawable = mapped and OPTIONS.isdisjoint(axes) and 1 < max(sizes, default=0) <= _MOST_LEVELS
    parameters = [outcome.trial.parameters for outcome in every]
    setters = scale_setters(by, parameters) if by else set()
    varying = [n for n in _varying(outline) if len({repr(one.get(n)) for one in parameters}) > 1]
    shown = [rows[one.trial.id] for one in first]
    begun = [row.trial for row in shown if row.trial.step and not outline.sweep.imported]
    return {
        "rows": shown,
        "goals": {name: goals[name] for name in columns},
        "sort": sort or "trial",
        "descending": descending,
        "total": len(every),
        "start": start,
        "page": min(page, pages),
        "pages": pages,
        "axes": axes,
        "cells": map_of(every, mapped[0], axes) if drawable else {},
        "clashes": [name for name in varying if name in setters],
        "drawn": begun,
        "curves": plots.curves(service.curves([t.id for t in begun]), begun, outline.sweep.varying),
    }


@router.get("/trials/{trial_id}")
def get_trial_page(visit: TheVisit, trial_id: str, step: Step = None) -> Response:
    service = visit.service
    strip = strip_of(visit, [service.trial(trial_id).sweep_id])
    trial, sweep = service.trial(trial_id), strip["watched"][0].sweep
    stored = service.curves([trial_id])
    measured = {name: values[trial_id] for name, values in stored.items()}
    charted: list[int] = []
    with contextlib.suppress(NotFound):
        charted = sorted({chart.step for chart in service.charts(trial)})
    meanings = {}
    for name in () if sweep.imported else measured:
        with contextlib.suppress(InvalidInput):  # Its plug-in may be unknown here.
            meanings[name] = meaning_of(name)
    return visit.page(
        "trial.html",
        **strip,
        sweep=sweep,
        trial=trial,
        detail=get_trial(service, trial_id),
        measured=measured,
        meanings=meanings,
        curves=[] if sweep.imported else plots.curves(stored, [trial], sweep.varying),
        charted=charted,
        step=step if step in charted else max(charted, default=None),
        weights=WEIGHTS,
    )


@router.get("/curves.csv")
def get_curves(
    service: TheService, metric: str, trial: Annotated[list[str], Query(max_length=PER_PAGE)]
) -> Response:
    """The numbers of one plot of curves."""
    text, stored = io.StringIO(), service.curves(trial, metric).get(metric, {})
    rows: list[tuple[object, ...]] = [("trial_id", "name", "metric", "step", "value")]
    for one in map(service.trial, trial):
        name = trial_name(one.parameters, one.seed, service.sweep(one.sweep_id).varying)
        rows += [(one.id, name, metric, *point) for point in stored.get(one.id, {}).items()]
    csv.writer(text).writerows(map(as_text, row) for row in rows)
    return download([text.getvalue().encode()], "curves", "csv")
