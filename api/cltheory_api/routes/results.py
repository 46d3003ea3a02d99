import itertools
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Response

from cltheory_api.routes.inputs import Cursor, Limit, TheService, selection
from cltheory_api.routes.media import download
from cltheory_api.routes.turns import ANSWER
from cltheory_api.schemas import Page, page
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.select import Selection

router = APIRouter(tags=["results"], dependencies=[ANSWER])


@router.get("/results", response_model=Page[dict[str, Any]])
def get_results(
    service: TheService,
    chosen: Annotated[Selection, Depends(selection("limit", "cursor"))],
    format: Literal["json", "csv", "parquet"] = "json",
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[dict[str, Any]] | Response:
    """A row for each trial. Any parameter filters, as in `&temperature=0.5`. Only JSON is paged."""
    if format == "json":
        found = list(itertools.islice(service.results(chosen, after=int(cursor or 0)), limit + 1))
        return page(found, limit, Outcome.as_row, lambda outcome: outcome.trial.number)
    from cltheory_service.results.export import table  # pandas is slow to import.

    return download(table(service.results(chosen), format), "results", format)
