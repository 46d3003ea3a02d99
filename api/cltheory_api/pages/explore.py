"""The page that asks a question of some sweeps. Its address is the API's query."""

import shlex
from collections.abc import Mapping, Sequence
from keyword import iskeyword
from typing import Annotated, Any, TypeAlias

from fastapi import APIRouter, Depends, Query, Response

from cltheory_api.pages import plots
from cltheory_api.pages.sweep import strip_of
from cltheory_api.pages.visit import TheVisit, Whole, choices, tidy_address
from cltheory_api.routes.answers import get_comparison, get_scaling
from cltheory_api.routes.inputs import selection
from cltheory_core.metrics import Goal
from cltheory_core.objectives.base import LOSS
from cltheory_core.problems import InvalidInput, refusal
from cltheory_service.collecting import distinct_values
from cltheory_service.results.matching import is_number
from cltheory_service.results.quantity import quantity
from cltheory_service.results.select import Selection
from cltheory_service.scaling.pairing import SWEEP
from cltheory_service.scaling.wording import Wording, footnotes
from cltheory_service.tables.content import tables

router = APIRouter()

_Filters: TypeAlias = Mapping[str, Sequence[Any]]
_MOST_OFFERED = 200
_SELECTION = selection(
    *("metric", "by", "between", "baseline", "floor", "best_over", "best_by", "goal"),
    repeatable=("range", "predict"),
)


@router.get("/explore", dependencies=[Depends(tidy_address)])
def explore(
    visit: TheVisit,
    whole: Whole,
    chosen: Annotated[Selection, Depends(_SELECTION)],
    metric: str | None = None,
    by: str | None = None,
    between: str | None = None,
    baseline: str | None = None,
    range: Annotated[list[str] | None, Query()] = None,
    predict: Annotated[list[str] | None, Query()] = None,
    floor: bool = False,
    best_over: str | None = None,
    best_by: str | None = None,
    goal: Goal | None = None,
) -> Response:
    service, context = visit.service, strip_of(visit, chosen.sweeps)
    if not whole:
        return visit.page("explore.html", **context)
    outlines = [service.outline(progress.sweep.id) for progress in context["watched"]]
    values = distinct_values(
        {name: value} for one in outlines for name, some in one.parameters.items() for value in some
    )
    numeric = [n for n, some in values.items() if some[1:] and all(map(is_number, some))]
    usual = [question for one in outlines for question in one.questions]
    shared = [q.metric for q in usual if all({*q.metric.metrics} <= {*o.metrics} for o in outlines)]
    shared += [quantity(LOSS.name)] if all(LOSS.name in one.metrics for one in outlines) else []
    metric = metric or str(next(iter([*shared, *(question.metric for question in usual)]), ""))
    by = by or ",".join(axis for question in usual[:1] for axis in question.by)
    by = by.rpartition(",")[2] if between else by  # A comparison has one axis.
    sides = {name: some for name, some in choices(values, {}).items() if name != by}
    recent = service.sweeps(before=None, limit=_MOST_OFFERED)
    context |= {
        "listed": [*{one.id: one for one in (*recent, *(o.sweep for o in outlines))}.values()],
        "metrics": sorted({name for one in outlines for name in one.metrics}),
        "numeric": numeric,
        "axes": [*dict.fromkeys([*numeric, *["d,N"] * ({"d", "N"} <= {*numeric}), by])],
        "sides": ({SWEEP: chosen.sweeps} if outlines[1:] else {}) | sides,
        "offered": choices(values, chosen.filters),
        "metric": metric,
        "by": by,
    }
    if not outlines:
        return visit.page("explore.html", **context)
    options: dict[str, Any] = {"metric": metric, "by": by, "range": range}
    options |= {"best_over": best_over, "best_by": best_by, "goal": goal}
    try:
        if not by:
            raise refusal("by", "has no choice", "only a sweep with a numeric parameter can scale")
        if (between is None) != (baseline is None):
            raise refusal("baseline", "goes with `between`", "give both, or neither")
        if between and (predict or floor):
            raise refusal("baseline", "allows no prediction or floor", "remove one or the other")
        options |= (
            {"between": between, "baseline": baseline}
            if between
            else {"predict": predict, "floor": floor}
        )
        answer: Any = (get_comparison if between else get_scaling)(service, chosen, **options)
    except InvalidInput as error:
        return visit.page("explore.html", **context, problems=error.problems)
    titles = {one.sweep.id: one.sweep.name for one in outlines}
    words = Wording(
        names=titles if between == SWEEP and len({*titles.values()}) == len(titles) else {}
    )
    verb, url = "compare" if between else "scaling", str(visit.request.base_url).rstrip("/")
    options = {name: value for name, value in options.items() if value}
    options |= {} if chosen.step is None else {"step": chosen.step}
    filters = {**chosen.filters, **({"layer": [chosen.layer]} if chosen.layer else {})}
    return visit.page(
        "explore.html",
        **context,
        figure=plots.comparison(answer, words) if between else plots.scaling(answer),
        tables=tables(answer, words),
        remarks=answer.notes,
        notes=footnotes(answer.model_copy(update={"notes": []})),
        query=visit.address({"metric": metric, "by": by}, f"/v1/{verb}"),
        command=_command(url, verb, chosen.sweeps, options, filters),
        python=_python(url, verb, chosen.sweeps, options, filters),
    )


def _command(
    url: str, verb: str, sweeps: Sequence[str], options: Mapping[str, Any], filters: _Filters
) -> str:
    words = ["cltheory", verb, *sweeps]
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        for one in value if isinstance(value, list) else [value]:
            words += [flag] if one is True else [flag, str(one)]
    words += [
        w for name, some in filters.items() for one in some for w in ("--where", f"{name}={one}")
    ]
    return f"CLTHEORY_URL={shlex.quote(url)} {shlex.join(words)}"


def _python(
    url: str, verb: str, sweeps: Sequence[str], options: Mapping[str, Any], filters: _Filters
) -> str:
    """A name such as `mlp.width` can be no keyword."""
    arguments = [
        f"{name}={value!r}"
        if name.isidentifier() and not iskeyword(name)
        else f"**{ {name: value}!r}"
        for name, value in {"sweep": sweeps, **options, **filters}.items()
    ]
    lines = "".join(f"    {argument},\n" for argument in arguments)
    return f"from cltheory import Client\n\nanswer = Client({url!r}).{verb}(\n{lines})"
