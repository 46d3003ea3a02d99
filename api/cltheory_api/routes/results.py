import itertools
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response

from cltheory_api.routes.inputs import Cursor, Limit, TheService, selection
from cltheory_api.routes.media import download
from cltheory_api.routes.turns import ANSWER
from cltheory_api.schemas import Page, page
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import quantity, worked_out
from cltheory_service.results.select import Selection

router = APIRouter(tags=["results"], dependencies=[ANSWER])


@router.get("/results", response_model=Page[dict[str, Any]])
def get_results(
    service: TheService,
    chosen: Annotated[Selection, Depends(selection("limit", "cursor", repeatable=["metric"]))],
    metric: Annotated[
        list[str] | None, Query(description="An expression, as a further column.")
    ] = None,
    format: Literal["json", "csv", "parquet"] = "json",
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[dict[str, Any]] | Response:
    """A row for each trial. Any parameter filters, as in `&temperature=0.5`. Only JSON is paged."""
    names = service.vocabulary(chosen.sweeps) if metric else None
    asked = [quantity(text, "metric", names) for text in metric or ()]

    def outcomes(after: int = 0) -> Iterator[Outcome]:
        return (worked_out([one], asked)[0] for one in service.results(chosen, after=after))

    if format == "json":
        found = list(itertools.islice(outcomes(int(cursor or 0)), limit + 1))
        return page(found, limit, Outcome.as_row, lambda outcome: outcome.trial.number)
    from cltheory_service.results.export import table  # pandas is slow to import.

    return download(table(outcomes(), format), "results", format)
