"""Commands that start, follow and change a service's sweeps."""

import functools
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from cltheory_api.cli import listings, tables
from cltheory_api.cli.examples import example_hint
from cltheory_api.cli.options import (
    AsJson,
    SweepId,
    assignments,
    budget_option,
    service,
    typed,
)
from cltheory_api.cli.output import emit, print_table, say
from cltheory_api.client import Client
from cltheory_api.connection import ApiError
from cltheory_api.schemas import AnalysisCounts, SweepOut, TrialCounts
from cltheory_core.problems import InvalidInput, Problem, refusal
from cltheory_service.errors import NotFound
from cltheory_service.results.labels import printable

app = typer.Typer()

Wait = Annotated[bool, typer.Option("--wait", help="Wait until the sweep ends.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would run.")]


@app.command()
def submit(
    spec: Annotated[
        Path, typer.Argument(allow_dash=True, help="A YAML or JSON spec, or - for stdin.")
    ],
    wait: Wait = False,
    dry_run: DryRun = False,
    idempotency_key: Annotated[
        str | None,
        typer.Option(help="Submitting the same key and spec again returns the same sweep."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send a sweep to the service."""
    with service() as client:
        if not spec.expanduser().exists() and (hint := example_hint(spec)):
            raise NotFound(f"{spec}: does not exist; {hint}")
        content = sys.stdin.buffer.read() if str(spec) == "-" else spec
        if dry_run:
            emit(client.plan(content), as_json, listings.print_plan)
            return
        sweep = client.submit(content, idempotency_key=idempotency_key)
        if wait:
            print(
                f"Submitted {sweep.id}. Ctrl-C stops waiting, and not the sweep.", file=sys.stderr
            )
        _follow(client, sweep, wait, as_json)


@app.command()
def status(
    sweep: Annotated[
        str | None, typer.Argument(help="A sweep's id. Omit it to list all sweeps.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a sweep's state and links, or list the sweeps."""
    with service() as client:
        if sweep is None:
            emit(client.sweeps(), as_json, listings.print_sweeps)
        else:
            _show(client.sweep(sweep), as_json)


@app.command()
def wait(
    sweep: SweepId,
    timeout: Annotated[
        float | None, typer.Option(min=0, help="Give up after this many seconds.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Follow a sweep until it ends. Exits with 1 if any of its work failed or was cancelled."""
    with service() as client:
        ended = client.wait(sweep, timeout=timeout)
        _show(ended, as_json, ended.trials, ended.analyses)


@app.command()
def events(sweep: SweepId, as_json: AsJson = False) -> None:
    """Print a line at each change of a sweep, until it ends."""
    from cltheory_api.progress import summary  # rich's progress bars are slow to import.

    with service() as client:
        for event in client.events(sweep):
            line = f"{int(100 * event.progress):3}%  {printable(summary(event))}"
            print(event.model_dump_json() if as_json else line, flush=True)


@app.command()
def health(as_json: AsJson = False) -> None:
    """Check the service's SQL, Ray and MLflow. Exits with 1 if sweeps cannot run."""
    with service() as client:
        state = client.readiness()
    rows = [*state.checks.items(), ("mlflow's lag", f"{state.mlflow_lag_seconds or 0:g} s")]
    emit(state, as_json, lambda _: print_table(("part", "state"), rows))
    raise typer.Exit(0 if state.ready else 1)


@app.command()
def cancel(
    sweep: Annotated[str, typer.Argument(metavar="SWEEP|TRIAL", help="A sweep's or a trial's id.")],
    as_json: AsJson = False,
) -> None:
    """Stop a sweep's unfinished work, or one trial. Finished trials keep their results."""
    with service() as client:
        if "-" in sweep:
            emit(client.cancel_trial(sweep), as_json, listings.print_trial)
        else:
            _show(client.cancel(sweep), as_json)


@app.command()
def pause(sweep: SweepId, as_json: AsJson = False) -> None:
    """Checkpoint a sweep's running trials, and free their CPUs and GPUs."""
    with service() as client:
        _show(client.pause(sweep), as_json)


@app.command()
def resume(sweep: SweepId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Continue a paused sweep from its checkpoints."""
    with service() as client:
        _follow(client, client.resume(sweep), wait, as_json)


@app.command()
def retry(sweep: SweepId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Queue a sweep's failed trials and analyses again."""
    with service() as client:
        _follow(client, client.retry(sweep), wait, as_json)


@app.command()
def extend(
    sweep: SweepId,
    file: Annotated[Path | None, typer.Argument(help="Part of a spec, in place of flags.")] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE,...", help="Add these values of a parameter. May be repeated."
        ),
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="The new total number of seeds.")] = None,
    run_cap: Annotated[int | None, typer.Option(help="A search's new run_cap.")] = None,
    priority: Annotated[int | None, typer.Option(help="The sweep's new priority.")] = None,
    time_limit: Annotated[
        float | None, typer.Option(help="The new time limit, in seconds.")
    ] = None,
    wait: Wait = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Add values, seeds or draws to a sweep. Only the trials that it lacks will run."""
    with service() as client:
        parameters = {
            name: [typed(value.strip()) for text in texts for value in text.split(",")]
            for name, texts in assignments("--add", add).items()
        }
        given: dict[str, Any] = {
            "parameters": parameters or None,
            "seeds": seeds,
            "run_cap": run_cap,
            "priority": priority,
            "time_limit": time_limit,
        }
        flags = {name: value for name, value in given.items() if value is not None}
        if bool(flags) == (file is not None):
            raise refusal("extend", "takes a file or flags", "give one of the two")
        if dry_run:
            emit(client.plan_extension(sweep, file or flags), as_json, listings.print_plan)
        else:
            _follow(client, client.extend(sweep, file or flags), wait, as_json)


@app.command()
def settle(
    sweep: SweepId,
    budget: Annotated[
        float, budget_option("The total time for the added trials, as in 90s, 10m or 2h.")
    ],
    claim: Annotated[
        list[str] | None, typer.Option(help="Only this claim. May be repeated.")
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait until the sweep ends.")] = True,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Add trials to decide inconclusive verdicts: more seeds, more steps, or a larger d or N."""
    with service() as client:
        settling = client.settle(sweep, budget, claim or (), dry_run=dry_run)
        if not dry_run:
            print(f"Settling {sweep}. `cltheory cancel {sweep}` stops that.", file=sys.stderr)
            if not wait:
                emit(settling, as_json, lambda _: None)
                return
            settling = client.wait(sweep).settlement or settling
        emit(settling, as_json, functools.partial(tables.print_settling, dry_run=dry_run))
        if not (dry_run or as_json):
            tables.print_verdicts([v for v in client.claims(sweep, claim) if v.checks])


@app.command()
def delete(
    sweep: SweepId,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Permanently delete an ended sweep, with its results, artefacts and MLflow experiment."""
    with service() as client:
        found = client.sweep(sweep)
        if not yes:
            what = f"{found.id} ({printable(found.name)}) and its {found.trials.total} trials"
            typer.confirm(f"Delete {what}?", abort=True, err=True)
        client.delete(found)
        emit({"deleted": found.id}, as_json, lambda _: say(f"Deleted {found.id}"))


def analyse_sweep(
    sweep: str, choices: dict[str, Any], *, replace: bool, wait: bool, as_json: bool
) -> None:
    """What `cltheory analyse` does with an argument that is no file."""
    with Client() as client:
        try:
            reopened = client.analyse(sweep, choices or None, replace=replace)
        except ApiError as error:
            if error.status not in (404, None):
                raise
            problem = Problem(sweep, "is no file", f"as for a sweep, {error}")
            raise (InvalidInput(problem) if error.status else ApiError(str(problem))) from None
        if reopened.ended_at is not None:
            print(
                "Its trials have these analyses already, so there is nothing to do.",
                file=sys.stderr,
            )
        elif wait:
            ended = client.wait(reopened)
            _show(ended, as_json, ended.analyses)
            return
        _show(reopened, as_json)


def _follow(client: Client, sweep: SweepOut, wait: bool, as_json: bool) -> None:
    """Show it now, or once it has ended. A copied trial's missing analyses are its work too."""
    if wait:
        ended = client.wait(sweep)
        _show(ended, as_json, ended.trials, ended.analyses)
    else:
        _show(sweep, as_json)


def _show(sweep: SweepOut, as_json: bool, *judged: TrialCounts | AnalysisCounts) -> None:
    """Exits with 1 if any of the judged work failed or was cancelled."""
    emit(sweep, as_json, listings.print_sweep)
    if any(counts.failed or counts.cancelled for counts in judged):
        raise typer.Exit(1)
