"""Questions to the results. matplotlib is slow to import, so it waits for the first figure."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from cltheory_api.routes.inputs import (
    Cursor,
    Limit,
    OptionalLimit,
    TheService,
    check_query,
    only,
    selection,
)
from cltheory_api.routes.media import AnswerFormat, shown
from cltheory_api.routes.turns import ANSWER
from cltheory_api.schemas import Page, page_of
from cltheory_core.configuration.analysers import metric_named
from cltheory_core.metrics import Goal
from cltheory_core.problems import InvalidInput, Problem, suggest
from cltheory_service.claims.query import claims_named
from cltheory_service.claims.schemas import Verdict
from cltheory_service.results.select import Selection
from cltheory_service.scaling.question import read_question
from cltheory_service.scaling.ranking import rank
from cltheory_service.scaling.relation import relation
from cltheory_service.scaling.schemas import Ranking, Relation, Scaling

router = APIRouter(tags=["answers"], dependencies=[ANSWER])

Title = Annotated[str | None, Query(max_length=200, description="Of the figure.")]
_SCALING = selection(
    *("metric", "by", "floor", "best_over", "best_by", "goal", "view", "title"),
    repeatable=("range", "predict"),
)


@router.get("/scaling", response_model=Scaling)
def get_scaling(
    service: TheService,
    chosen: Annotated[Selection, Depends(_SCALING)],
    metric: str,
    by: Annotated[str, Query(description="Numeric parameters, as in `d`, `N` or `d,N`.")],
    range: Annotated[list[str] | None, Query(description="To fit over, as in `d:16..128`.")] = None,
    predict: Annotated[list[str] | None, Query(description="As in `d:256,N:1024`.")] = None,
    floor: Annotated[bool, Query(description="Fit a + b x^c as well.")] = False,
    best_over: Annotated[str | None, Query(description="A parameter to choose per cell.")] = None,
    best_by: Annotated[str | None, Query(description="The metric to choose it by.")] = None,
    goal: Goal | None = None,
    format: AnswerFormat = "json",
    view: Literal["lines", "heatmap"] = "lines",
    title: Title = None,
) -> Scaling | Response:
    """Power-law exponents with intervals, the control and the theory. Any parameter filters."""
    question = read_question(
        metric,
        by,
        ranges=range or (),
        predictions=predict or (),
        floor=floor,
        best_over=best_over,
        best_by=best_by,
        goal=goal,
    )
    if view == "heatmap" and len(question.by) != 2:
        raise InvalidInput(Problem("view", "a heat map needs two axes", "ask by=d,N"))
    answer = service.scaling(chosen, question)
    if format == "json":
        return answer
    from cltheory_service.figures import heatmap, scaling

    if view == "heatmap":
        return shown(heatmap.draw(answer, format, title), format)
    return shown(scaling.draw(answer, format, title), format)


@router.get("/relation", response_model=Relation)
def get_relation(
    service: TheService,
    chosen: Annotated[
        Selection, Depends(selection("metric", "against", "title", repeatable=["within"]))
    ],
    metric: str,
    against: str,
    within: Annotated[list[str] | None, Query(description="A parameter to hold fixed.")] = None,
    format: AnswerFormat = "json",
    title: Title = None,
) -> Relation | Response:
    """One metric against another, across configurations. Any parameter filters."""
    metric_named(against, "against")
    answer = relation(list(service.results(chosen)), metric, against, within or ())
    if format == "json":
        return answer
    from cltheory_service.figures.relation import draw

    return shown(draw(answer, format, title), format)


@router.get("/sweeps/{sweep_id}/claims")
def get_claims(
    service: TheService,
    request: Request,
    sweep_id: str,
    claim: Annotated[list[str] | None, Query(description="Left out: all claims.")] = None,
    limit: OptionalLimit = None,
    cursor: Cursor = None,
) -> Page[Verdict]:
    """A verdict for each claim and series. `&uniformity.tolerance=0.1` sets a tolerance."""
    own = ("claim", "limit", "cursor")
    options = {name: value for name, value in request.query_params.items() if name not in own}
    check_query(request, options, closed=False)
    if strays := [name for name in options if "." not in name]:
        raise InvalidInput(
            Problem(strays[0], "unknown", suggest(strays[0], ["claim", "CLAIM.option"]))
        )
    claims = claims_named(claim or (), options)
    return page_of(service.verdicts(sweep_id, claims), limit, cursor)


@router.get("/sweeps/{sweep_id}/best", dependencies=only("metric", "goal", "limit"))
def get_best(
    service: TheService,
    sweep_id: str,
    metric: Annotated[str | None, Query(description="Left out: the spec's.")] = None,
    goal: Goal | None = None,
    limit: Limit = 10,
) -> Ranking:
    """The configurations with the best mean over seeds."""
    outcomes = list(service.results(Selection([sweep_id])))
    return rank(service.sweep(sweep_id), outcomes, metric, goal, limit)
