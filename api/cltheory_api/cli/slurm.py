"""`cltheory slurm`: workers for a running service, from Slurm."""

from __future__ import annotations

import contextlib
import shlex
import time
from typing import TYPE_CHECKING, Annotated

import typer

from cltheory_api.cli.exits import guarded
from cltheory_api.cli.options import budget_option
from cltheory_api.cli.output import say
from cltheory_api.connection import ApiError, Connection
from cltheory_api.schemas import NodeOut, PoolOut
from cltheory_service.cluster.pools import MOST_JOBS, Pool
from cltheory_service.errors import Unavailable

if TYPE_CHECKING:
    from cltheory_service.slurm.fleet import Fleet
    from cltheory_service.slurm.jobs import Request

app = typer.Typer()

_SECONDS_BETWEEN_ROUNDS, _SECONDS_AFTER_TROUBLE = 5, 20


@app.command()
def slurm(
    partition: Annotated[
        str | None, typer.Option("--partition", "-p", help="The partition. Default: Slurm's own.")
    ] = None,
    account: Annotated[
        str | None, typer.Option("--account", "-A", help="The account. Default: your own.")
    ] = None,
    gpus: Annotated[str, typer.Option(metavar="[TYPE:]N", help="GPUs for each job.")] = "0",
    cpus: Annotated[int, typer.Option(min=1, max=4096, help="CPUs for each job.")] = 4,
    memory: Annotated[
        str | None,
        typer.Option(
            "--memory", "--mem", help="The memory of each job, as in 32G. Default: Slurm's own."
        ),
    ] = None,
    limit: Annotated[
        str, typer.Option("--time", "-t", help="The time limit of each job, as in 4h or 4:00:00.")
    ] = "4h",
    setup: Annotated[
        list[str] | None,
        typer.Option(metavar="LINE", help="A line of bash that a job runs first. May be repeated."),
    ] = None,
    sbatch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OPTION",
            help="An extra sbatch option, as in --sbatch=--qos=long. May be repeated.",
        ),
    ] = None,
    jobs: Annotated[
        int, typer.Option(min=1, max=MOST_JOBS, help="The maximum number of jobs at once.")
    ] = 1,
    idle: Annotated[
        float | None, budget_option("End a job after this long without trials. Default: 5m.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Print a job's command and script, and submit nothing."),
    ] = False,
) -> None:
    """Submit Slurm jobs as workers whenever the service has trials to run, until Ctrl-C."""
    with guarded(interruption_is_success=True, needs_unix=True):
        from cltheory_service.slurm.jobs import Request

        request = Request(
            partition,
            account,
            gpus,
            cpus,
            memory,
            limit,
            setup or (),
            sbatch or (),
            idle or 300,
        )
        request.flags()
        with contextlib.closing(Connection(None, None, 30)) as service:
            _serve(service, request, jobs, dry_run=dry_run)


def _serve(service: Connection, request: Request, most: int, *, dry_run: bool) -> None:
    from cltheory_service.settings import read_settings
    from cltheory_service.slurm.fleet import Fleet
    from cltheory_service.slurm.jobs import Jobs

    nothing = request.pool(0)
    jobs = Jobs(request, read_settings(), _offer(service, "none", nothing).head)
    if dry_run:
        print(f"{shlex.join(jobs.command)} <<'END'\n{jobs.script}END")
        return
    jobs.check()
    fleet = Fleet(jobs, request.pool(most), say)
    _offer(service, jobs.name, fleet.offer())  # Or a sweep sent at once would find no pool.
    say(f"Keeping up to {most} of the job {jobs.name} while trials wait. Logs: {jobs.log('*')}")
    say("Ready. Ctrl-C cancels the jobs; their trials wait at their checkpoints.")
    try:
        told = ""
        while True:
            if (outage := _round(service, jobs.name, fleet)) not in ("", told):
                say(f"warning: {outage}. Trying again.", style="yellow")
            told = outage
            time.sleep(_SECONDS_AFTER_TROUBLE if fleet.trouble else _SECONDS_BETWEEN_ROUNDS)
    finally:
        fleet.release()
        with contextlib.suppress(ApiError):
            _offer(service, jobs.name, nothing)


def _round(service: Connection, name: str, fleet: Fleet) -> str:
    """Gives any outage of the service or of Slurm, to be waited out. A refused token is raised."""
    try:
        nodes = map(NodeOut.model_validate, service.items("/v1/nodes"))
        states = {node.job: node.state for node in nodes}
        try:
            fleet.review(states)
        finally:
            wanted = _offer(service, name, fleet.offer()).wanted
        if wanted is not None:
            fleet.adjust(wanted)
        fleet.trouble = ""
    except Unavailable as error:
        fleet.trouble = str(error)
    except ApiError as error:
        if error.status in (401, 403, 409):
            raise
        fleet.excuse()
        return str(error)
    return fleet.trouble


def _offer(service: Connection, name: str, pool: Pool) -> PoolOut:
    return service.ask(PoolOut, "PUT", f"/v1/pools/{name}", json=pool.model_dump())
