"""Sweeps and plans, in the shapes that the API returns."""

from typing import Any

from fastapi import Request

from cltheory_api.schemas import (
    AnalysisCounts,
    PlanOut,
    SweepLinks,
    SweepOut,
    SweepStatus,
    TrialCounts,
)
from cltheory_service.records import OPEN, Plan, Progress
from cltheory_service.runtime import disk
from cltheory_service.service import SweepService


def show_status(service: SweepService, sweep_id: str) -> SweepStatus:
    return _status(service, service.progress(sweep_id))


def _status(service: SweepService, progress: Progress) -> SweepStatus:
    trials: dict[Any, int] = {"total": progress.total, "reused": progress.reused, **progress.counts}
    analyses: dict[Any, int] = {"total": sum(progress.analyses.values()), **progress.analyses}
    if progress.sweep.state in OPEN and service.state.is_full():
        # The scheduler may have had no room to write that down.
        progress = progress.model_copy(update={"waiting": disk.FULL, "seconds_left": None})
    return SweepStatus(
        **progress.sweep.model_dump(include={"id", "state", "slots", "ended_at"}),
        **progress.model_dump(include={"mlflow_pending", "waiting", "seconds_left"}),
        trials=TrialCounts.model_validate(trials),
        analyses=AnalysisCounts.model_validate(analyses),
        progress=progress.share_done,
    )


def show_sweep(service: SweepService, request: Request, sweep_id: str) -> SweepOut:
    progress = service.progress(sweep_id)
    status, sweep = _status(service, progress), progress.sweep
    links = SweepLinks(
        mlflow=service.experiment_url(sweep),
        ray=service.jobs_url,
        results=str(request.url_for("get_results").include_query_params(sweep=sweep.id)),
        report=str(request.url_for("get_report_page", sweep_id=sweep.id)),
    )
    own = {"notes": sweep.notes, "priority": sweep.policy.priority, "links": links}
    own["imported"] = sweep.origin and sweep.origin.kind
    return SweepOut.model_validate(dict(sweep) | dict(status) | own)


def show_plan(plan: Plan) -> PlanOut:
    total = len(plan.trials) + plan.unproposed * plan.policy.seeds
    training = [trial for trial in plan.trials if trial.reused_from is None]
    return PlanOut(
        name=plan.name,
        trials=TrialCounts(total=total, queued=total, reused=len(plan.trials) - len(training)),
        packs=len({trial.pack for trial in training}) + plan.unproposed,
        memory_bytes=plan.pack_bytes,
        resources=plan.resources,
        parameters=plan.parameter_values(),
        seeds=sorted({trial.seed for trial in plan.trials}),
        analysers=sorted({name for trial in plan.trials for name in trial.analysers}),
        warnings=plan.warnings,
    )
