"""Questions to the results. matplotlib is slow to import, so it waits for the first figure."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from cltheory_api.routes.inputs import (
    Cursor,
    Document,
    Limit,
    OptionalLimit,
    TheService,
    check_query,
    document_body,
    only,
    selection,
)
from cltheory_api.routes.media import AnswerFormat, PaperFormat, shown
from cltheory_api.routes.turns import ANSWER
from cltheory_api.schemas import Page, page_of
from cltheory_core.metrics import Goal
from cltheory_core.problems import refusal, suggest
from cltheory_service.claims.schemas import Verdict
from cltheory_service.results.select import Selection
from cltheory_service.scaling.comparison import read_contrast
from cltheory_service.scaling.question import read_question
from cltheory_service.scaling.ranking import rank
from cltheory_service.scaling.schemas import Comparison, Ranking, Relation, Scaling

router = APIRouter(tags=["answers"], dependencies=[ANSWER])

Title = Annotated[str | None, Query(max_length=200, description="Of the figure.")]
Asked = Annotated[str, Query(description="A metric, or an expression such as `1 - knn_accuracy`.")]
_COMPARISON = selection(
    *("metric", "between", "baseline", "by", "best_over", "best_by", "goal", "title"),
    repeatable=("range",),
)
_SCALING = selection(
    *("metric", "by", "floor", "best_over", "best_by", "goal", "view", "title"),
    repeatable=("range", "predict"),
)


@router.get("/scaling", response_model=Scaling)
def get_scaling(
    service: TheService,
    chosen: Annotated[Selection, Depends(_SCALING)],
    metric: Asked,
    by: Annotated[str, Query(description="Numeric parameters, as in `d`, `N` or `d,N`.")],
    range: Annotated[list[str] | None, Query(description="To fit over, as in `d:16..128`.")] = None,
    predict: Annotated[list[str] | None, Query(description="As in `d:256,N:1024`.")] = None,
    floor: Annotated[bool, Query(description="Fit a + b x^c as well.")] = False,
    best_over: Annotated[
        str | None, Query(description="A parameter to tune: each point uses its best value.")
    ] = None,
    best_by: Annotated[str | None, Query(description="The metric to choose it by.")] = None,
    goal: Goal | None = None,
    format: PaperFormat = "json",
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
        names=service.vocabulary(chosen.sweeps),
    )
    if view == "heatmap" and len(question.by) != 2:
        raise refusal("view", "a heat map needs two axes", "ask by=d,N")
    answer = service.scaling(chosen, question)
    if format == "json":
        return answer
    from cltheory_service.figures.files import render

    return shown(render(answer, format, title, heatmap=view == "heatmap"), format)


@router.get("/compare", response_model=Comparison)
def get_comparison(
    service: TheService,
    chosen: Annotated[Selection, Depends(_COMPARISON)],
    metric: Asked,
    between: Annotated[str, Query(description="A parameter, or `sweep`.")],
    baseline: Annotated[
        str, Query(description="The value of it that the others are held against.")
    ],
    by: Annotated[str, Query(description="One numeric parameter.")] = "N",
    range: Annotated[list[str] | None, Query(description="To fit over, as in `16..128`.")] = None,
    best_over: Annotated[
        str | None, Query(description="A parameter to tune: each point uses its best value.")
    ] = None,
    best_by: Annotated[str | None, Query(description="The metric to choose it by.")] = None,
    goal: Goal | None = None,
    format: PaperFormat = "json",
    title: Title = None,
) -> Comparison | Response:
    """Differences from a baseline, in values and exponents. Any parameter filters."""
    contrast = read_contrast(
        *(metric, between, baseline, by),
        ranges=range or (),
        best_over=best_over,
        best_by=best_by,
        goal=goal,
        names=service.vocabulary(chosen.sweeps),
    )
    answer = service.compare(chosen, contrast)
    if format == "json":
        return answer
    from cltheory_service.figures.files import render

    return shown(render(answer, format, title), format)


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
    answer = service.relation(chosen, metric, against, within or ())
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
        raise refusal(strays[0], "unknown", suggest(strays[0], ["claim", "CLAIM.option"]))
    return page_of(service.verdicts(sweep_id, claim or (), options), limit, cursor)


@router.post(
    "/sweeps/{sweep_id}/claims",
    dependencies=only(),
    openapi_extra=document_body(
        {"claims": [{"name": "falls", "metric": "norm_cv", "by": "d", "exponent": {"at_most": 0}}]}
    ),
)
def judge_claims(service: TheService, sweep_id: str, body: Document) -> Page[Verdict]:
    """Verdicts on the `claims` in the body, marked as stated after the data. Nothing is stored."""
    return page_of(service.judge(sweep_id, body), None, None)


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
