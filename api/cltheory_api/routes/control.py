"""The routes that change a sweep. Only its owner or an admin may use them."""

import logging
from typing import Annotated

from fastapi import APIRouter, Depends, Request

from cltheory_api.routes.inputs import Document, TheCaller, TheService, document_body, only
from cltheory_api.routes.trials import get_trial
from cltheory_api.routes.turns import CHANGE
from cltheory_api.routes.views import show_plan, show_sweep
from cltheory_api.schemas import PlanOut, SweepOut, TrialDetail
from cltheory_service.ownership import check_may_change
from cltheory_service.records import Settling
from cltheory_service.spec.document import read_document
from cltheory_service.spec.model import SettleRequest, parse

logger = logging.getLogger(__name__)
router = APIRouter(tags=["control"], dependencies=[CHANGE])


def _own(service: TheService, caller: TheCaller, request: Request, sweep_id: str) -> str:
    check_may_change(caller, sweep_id, service.sweep(sweep_id).owner)
    facts = {
        "sweep_id": sweep_id,
        "trial_id": request.path_params.get("trial_id"),
        "user": caller.user,
    }
    logger.info("asked to %s", request.scope["route"].name.replace("_", " "), extra=facts)
    return sweep_id


OwnSweep = Annotated[str, Depends(_own)]


@router.post("/sweeps/{sweep_id}/cancel", dependencies=only())
def cancel_sweep(service: TheService, request: Request, sweep: OwnSweep) -> SweepOut:
    """Stop the trials that have not ended. Finished ones keep their results."""
    service.cancel(sweep)
    return show_sweep(service, request, sweep)


@router.post("/trials/{trial_id}/cancel", dependencies=only())
def cancel_trial(
    service: TheService, caller: TheCaller, request: Request, trial_id: str
) -> TrialDetail:
    """Stop one trial, unless it has ended. The rest of its sweep goes on."""
    service.cancel(_own(service, caller, request, service.trial(trial_id).sweep_id), trial_id)
    return get_trial(service, trial_id)


@router.post("/sweeps/{sweep_id}/pause", dependencies=only())
def pause_sweep(service: TheService, request: Request, sweep: OwnSweep) -> SweepOut:
    """Its running trials save checkpoints, give up their slots, and are queued again."""
    service.pause(sweep)
    return show_sweep(service, request, sweep)


@router.post("/sweeps/{sweep_id}/resume", dependencies=only())
def resume_sweep(service: TheService, request: Request, sweep: OwnSweep) -> SweepOut:
    """A paused sweep goes on from its checkpoints."""
    service.resume(sweep)
    return show_sweep(service, request, sweep)


@router.post("/sweeps/{sweep_id}/retry", dependencies=only())
def retry_sweep(service: TheService, request: Request, sweep: OwnSweep) -> SweepOut:
    """Queue the failed trials and analyses again, and nothing else."""
    service.retry(sweep)
    return show_sweep(service, request, sweep)


@router.post(
    "/sweeps/{sweep_id}/extend",
    dependencies=only("dry_run"),
    openapi_extra=document_body({"parameters": {"d": [64]}, "seeds": 5}),
)
def extend_sweep(
    service: TheService, request: Request, sweep: OwnSweep, body: Document, dry_run: bool = False
) -> SweepOut | PlanOut:
    """Add `parameters` or `seeds`, or set `run_cap`, `priority` or `time_limit`.

    A dry run gives the plan of the trials that it would add.
    """
    plan = service.extend(sweep, body, dry_run=dry_run)
    return show_plan(plan) if dry_run else show_sweep(service, request, sweep)


@router.post(
    "/sweeps/{sweep_id}/settle",
    dependencies=only("budget_seconds", "dry_run"),
    openapi_extra=document_body({"budget_seconds": 600, "dry_run": True}, required=False),
)
def settle_sweep(
    service: TheService, request: Request, sweep: OwnSweep, body: Document
) -> Settling:
    """Run what would decide its open verdicts and bending slopes, within `budget_seconds`.

    The sweep is open until that ends. With `dry_run` it gives the first round, and its cost.
    Both may be in the query in place of the body.
    """
    document = read_document(body) if body.strip() else {}
    whole = document | dict(request.query_params) if isinstance(document, dict) else document
    return service.settle(sweep, parse(SettleRequest, whole))


@router.post(
    "/sweeps/{sweep_id}/analyse",
    dependencies=only(),
    openapi_extra=document_body({"analysers": ["eta2"]}, required=False),
)
def analyse_sweep(
    service: TheService, request: Request, sweep: OwnSweep, body: Document
) -> SweepOut:
    """Run analysers on an ended sweep's stored weights. It is open again until they are done."""
    service.analyse(sweep, body)
    return show_sweep(service, request, sweep)


@router.delete("/sweeps/{sweep_id}", status_code=204, dependencies=only())
def delete_sweep(service: TheService, sweep: OwnSweep) -> None:
    """Delete an ended sweep, with its results, its artefacts and its MLflow experiment."""
    service.delete(sweep)
