from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response

from cltheory_api.routes.inputs import Cursor, Limit, TheLab, limited_body, only
from cltheory_api.routes.media import download
from cltheory_api.schemas import (
    AnalysisCounts,
    Page,
    PlanOut,
    SweepLinks,
    SweepOut,
    TrialCounts,
    page,
)
from cltheory_service.lab import Lab
from cltheory_service.reports.html import report_file
from cltheory_service.spec.document import MAX_SPEC_BYTES
from cltheory_service.store import lifecycle, sweeps
from cltheory_service.store.records import Plan, Sweep

router = APIRouter(tags=["sweeps"])

_EXAMPLE = {"name": "first", "parameters": {"temperature": 0.5, "d": [8, 16, 32], "N": 64}}
_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"type": "object"}, "example": _EXAMPLE},
        "application/yaml": {"schema": {"type": "string"}},
    },
}
_ANALYSE_BODY = {
    "content": {
        "application/json": {"schema": {"type": "object"}, "example": {"analysers": ["eta2"]}},
    },
}


async def _spec(request: Request) -> bytes:
    return b"".join([chunk async for chunk in limited_body(request, MAX_SPEC_BYTES, "a spec")])


@router.post(
    "/sweeps",
    status_code=201,
    response_model=None,
    dependencies=only("dry_run"),
    responses={
        201: {"model": SweepOut},
        200: {"model": PlanOut, "description": "A dry run's plan"},
    },
    openapi_extra={"requestBody": _BODY},
)
def create_sweep(
    lab: TheLab,
    request: Request,
    response: Response,
    spec: Annotated[bytes, Depends(_spec)],
    dry_run: bool = False,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> SweepOut | PlanOut:
    """Submit a spec, as JSON or YAML under any content type. A dry run stores nothing."""
    if dry_run:
        response.status_code = 200
        return _show_plan(lab.plan(spec))
    sweep = lab.submit(spec, idempotency_key)
    response.headers["Location"] = str(request.url_for("get_sweep", sweep_id=sweep.id))
    return _show(lab, request, sweep)


@router.get("/sweeps", dependencies=only("limit", "cursor"))
def list_sweeps(
    lab: TheLab, request: Request, limit: Limit = 100, cursor: Cursor = None
) -> Page[SweepOut]:
    """Newest first."""
    found = sweeps.newest_first(lab.db, before=int(cursor) if cursor else None, limit=limit + 1)
    return page(found, limit, lambda sweep: _show(lab, request, sweep), lambda sweep: sweep.number)


@router.get("/sweeps/{sweep_id}")
def get_sweep(lab: TheLab, request: Request, sweep_id: str) -> SweepOut:
    return _show(lab, request, sweeps.get(lab.db, sweep_id))


@router.post("/sweeps/{sweep_id}/cancel")
def cancel_sweep(lab: TheLab, request: Request, sweep_id: str) -> SweepOut:
    """Stop the trials that have not ended. Finished ones keep their results."""
    lifecycle.cancel(lab.db, sweep_id)
    return get_sweep(lab, request, sweep_id)


@router.post(
    "/sweeps/{sweep_id}/analyse", dependencies=only(), openapi_extra={"requestBody": _ANALYSE_BODY}
)
def analyse_sweep(
    lab: TheLab, request: Request, sweep_id: str, body: Annotated[bytes, Depends(_spec)]
) -> SweepOut:
    """Run analysers on an ended sweep's stored weights. It is open again until they are done."""
    lab.analyse(sweep_id, body)
    return get_sweep(lab, request, sweep_id)


@router.get("/sweeps/{sweep_id}/report", response_class=Response, dependencies=only())
def get_report(lab: TheLab, sweep_id: str) -> Response:
    """The sweep's report, as one self-contained HTML file."""
    return download(report_file(lab, sweep_id), sweep_id, "html")


def _show(lab: Lab, request: Request, sweep: Sweep) -> SweepOut:
    progress = sweeps.progress(lab.db, sweep.id)
    results = request.url_for("get_results").include_query_params(sweep=sweep.id)
    return SweepOut(
        **dict(sweep),
        trials=TrialCounts.model_validate({"total": progress.total, **progress.counts}),
        notes=sweep.notes,
        analyses=AnalysisCounts.model_validate(
            {"total": sum(progress.analyses.values()), **progress.analyses}
        ),
        progress=progress.share_done,
        mlflow_pending=progress.mlflow_pending,
        links=SweepLinks(
            mlflow=lab.experiment_url(sweep),
            ray=lab.jobs_url,
            results=str(results),
            report=str(request.url_for("get_report_page", sweep_id=sweep.id)),
        ),
    )


def _show_plan(plan: Plan) -> PlanOut:
    return PlanOut(
        name=plan.name,
        trials=TrialCounts(total=len(plan.trials), queued=len(plan.trials)),
        packs=len({trial.pack for trial in plan.trials}),
        resources=plan.resources,
        parameters=plan.parameter_values(),
        seeds=sorted({trial.seed for trial in plan.trials}),
        analysers=sorted({name for trial in plan.trials for name in trial.analysers}),
        warnings=plan.warnings,
    )
