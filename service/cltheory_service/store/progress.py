"""How far a sweep has come, how long it has to go, and why it waits."""

import functools
from typing import Any, get_args

from sqlalchemy import bindparam, case, func, select

from cltheory_service.records import OPEN, AnalysisState, Progress, Sweep, TrialState
from cltheory_service.store.database import Database
from cltheory_service.store.sweeps import HIDDEN_SWEEPS, row_of
from cltheory_service.store.tables import AnalysisRow, SweepRow, TrialRow


def progress_of(db: Database, sweep_id: str) -> Progress:
    with db.read() as session:
        row = row_of(session, sweep_id)
        sweep, report_due = Sweep.model_validate(row), row.report_due
        trials = session.execute(_trials_by_state(), {"sweep": sweep_id}).all()
        analyses = session.execute(_analyses_by_state(sweep)).all()

    def total(column: str, *states: str) -> Any:
        return sum(getattr(r, column) or 0 for r in trials if not states or r.state in states)

    unborn = sweep.unproposed * sweep.policy.seeds
    counts: dict[Any, int] = {state: total("size", state) for state in get_args(TrialState)}
    counts["queued"] += unborn
    unborn_steps = unborn * total("steps") / total("size")
    steps_left = total("steps", *OPEN) - total("step", *OPEN) + unborn_steps
    asked = dict.fromkeys(get_args(AnalysisState), 0) | {r.state: r.size for r in analyses}
    analyses_left = sum(asked[state] for state in OPEN)
    if analyses_left and not any(counts[state] for state in OPEN):
        share_done = 1 - analyses_left / sum(asked.values())
        spent, done, left = sum(r.seconds for r in analyses), asked["finished"], analyses_left
    else:
        share_done = sum(n for state, n in counts.items() if state not in OPEN) / sum(
            counts.values()
        )
        if steps := total("steps") + unborn_steps:
            share_done = 1 - steps_left / steps
        spent, done = total("seconds"), total("timed_steps")
        left = steps_left - total("copied_steps", *OPEN)
    pending = total("unmirrored") + unborn + analyses_left
    moving = sweep.state in OPEN and sweep.slots and done
    return Progress(
        sweep=sweep,
        counts=counts,
        reused=total("reused"),
        analyses=asked,
        # The report goes to a trial's run, so until then one trial is not mirrored in full.
        mlflow_pending=max(min(pending, sum(counts.values())), int(report_due)),
        share_done=share_done,
        seconds_left=round(spent / done * left / sweep.slots, 1) if moving else None,
        waiting=None if counts["running"] or asked["running"] else _why_idle(sweep),
        revision=total("revision"),
        ended_revision=total("revision") - total("revision", *OPEN),
        mirrored=total("runs"),
    )


def census(db: Database) -> tuple[dict[str, int], dict[str, int]]:
    """All sweeps by state, and all trials."""
    with db.read() as session:
        sweeps, trials = (
            dict(
                session.execute(
                    select(state, func.count()).where(whose.not_in(HIDDEN_SWEEPS)).group_by(state)
                ).all()
            )
            for state, whose in ((SweepRow.state, SweepRow.id), (TrialRow.state, TrialRow.sweep_id))
        )
        return sweeps, trials


def _why_idle(sweep: Sweep) -> str | None:
    if sweep.state not in OPEN:
        return None
    if sweep.slots:
        return "it has a slot, and Ray is starting its worker"
    return sweep.waiting or "the scheduler is about to look at it"


@functools.cache  # Building it takes longer than running it.
def _trials_by_state() -> Any:
    t = TrialRow
    sums = {
        "steps": t.steps,
        "step": t.step,
        "seconds": t.seconds,
        "revision": t.revision,
        "timed_steps": case((t.seconds > 0, t.step), else_=0),
        "copied_steps": case((t.reused_from.is_not(None), t.steps), else_=0),
        "unmirrored": case((t.state.in_(OPEN) | t.mirror_due, 1), else_=0),
    }
    counts = {"size": t.number, "reused": t.reused_from, "runs": t.mlflow_run_id}
    columns = [func.sum(value).label(name) for name, value in sums.items()]
    columns += [func.count(value).label(name) for name, value in counts.items()]
    return select(t.state, *columns).where(t.sweep_id == bindparam("sweep")).group_by(t.state)


def _analyses_by_state(sweep: Sweep) -> Any:
    a = AnalysisRow
    columns = (a.state, func.count().label("size"), func.sum(a.seconds).label("seconds"))
    return select(*columns).where(a.sweep_id == sweep.id, a.round == sweep.round).group_by(a.state)
