import itertools
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from cltheory_api.routes.inputs import Cursor, Limit, Step, TheLab, check_query
from cltheory_api.schemas import Page, page
from cltheory_core.metrics import Layer
from cltheory_service.results import Outcome, Selection, select
from cltheory_service.scaling.answers import Scaling
from cltheory_service.scaling.query import scaling

router = APIRouter(tags=["results"])

_MEDIA = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "png": "image/png",
    "svg": "image/svg+xml",
}


def _selection(*options: str) -> Callable[..., Selection]:
    """Every query name that is not one of the route's own options is a filter."""

    def read(
        request: Request,
        sweep: Annotated[list[str] | None, Query(description="Left out: all sweeps.")] = None,
        step: Step = None,
        layer: Layer | None = None,
    ) -> Selection:
        single = {"step", "layer", "format", *options}
        check_query(request, single, closed=False)
        names = request.query_params.keys() - {"sweep", *single}
        filters = {name: request.query_params.getlist(name) for name in sorted(names)}
        return Selection(sweep or (), filters, step, layer)

    return read


@router.get("/results", response_model=Page[dict[str, Any]])
def get_results(
    lab: TheLab,
    selection: Annotated[Selection, Depends(_selection("limit", "cursor"))],
    format: Literal["json", "csv", "parquet"] = "json",
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[dict[str, Any]] | Response:
    """A row for each trial. Any parameter filters, as in `&temperature=0.5`. Only JSON is paged."""
    if format == "json":
        found = list(itertools.islice(select(lab.db, selection, after=int(cursor or 0)), limit + 1))
        return page(found, limit, Outcome.as_row, lambda outcome: outcome.trial.number)
    from cltheory_service.export import table  # pandas is slow to import.

    headers = {"Content-Disposition": f'attachment; filename="results.{format}"'}
    return Response(table(select(lab.db, selection), format), 200, headers, _MEDIA[format])


@router.get("/scaling", response_model=Scaling)
def get_scaling(
    lab: TheLab,
    selection: Annotated[Selection, Depends(_selection("metric", "by"))],
    metric: str,
    by: Annotated[str, Query(description="`d`, `N` or `d,N`.")],
    format: Literal["json", "png", "svg"] = "json",
) -> Scaling | Response:
    """Power-law exponents with intervals, the control and the theory. Any parameter filters."""
    axes = [axis.strip() for axis in by.split(",")]
    answer = scaling(list(select(lab.db, selection)), metric, axes)
    if format == "json":
        return answer
    from cltheory_service.scaling.plot import draw  # matplotlib is slow to import.

    return Response(draw([answer], format), media_type=_MEDIA[format])
