"""Commands that change a sweep."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from cltheory_api.cli import listings
from cltheory_api.cli.options import (
    AnalyserOptions,
    AsJson,
    DryRun,
    SweepId,
    Wait,
    analyser_choices,
    assignments,
    follow,
    service,
    show_sweep,
    typed,
)
from cltheory_api.cli.output import emit, say
from cltheory_core.problems import InvalidInput, Problem
from cltheory_service.results.labels import printable

app = typer.Typer()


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
            show_sweep(client.cancel(sweep), as_json)


@app.command()
def pause(sweep: SweepId, as_json: AsJson = False) -> None:
    """Save a sweep's running trials, and free their slots."""
    with service() as client:
        show_sweep(client.pause(sweep), as_json)


@app.command()
def resume(sweep: SweepId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Let a paused sweep go on from its checkpoints."""
    with service() as client:
        follow(client, client.resume(sweep), wait, as_json)


@app.command()
def retry(sweep: SweepId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Queue a sweep's failed trials and analyses again."""
    with service() as client:
        follow(client, client.retry(sweep), wait, as_json)


@app.command()
def extend(
    sweep: SweepId,
    file: Annotated[Path | None, typer.Argument(help="Part of a spec, in place of flags.")] = None,
    add: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE,...", help="May be repeated.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="Add what it lacks of this many.")] = None,
    run_cap: Annotated[int | None, typer.Option(help="A search's new total.")] = None,
    priority: Annotated[int | None, typer.Option(help="Its new priority.")] = None,
    time_limit: Annotated[float | None, typer.Option(help="Its new one, in seconds.")] = None,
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
            raise InvalidInput(Problem("extend", "takes a file or flags", "give one of the two"))
        if dry_run:
            emit(client.plan_extension(sweep, file or flags), as_json, listings.print_plan)
        else:
            follow(client, client.extend(sweep, file or flags), wait, as_json)


@app.command()
def analyse(
    sweep: SweepId,
    analysers: Annotated[list[str] | None, typer.Argument(help="Left out: all that suit.")] = None,
    settings: AnalyserOptions = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace values that came from other options.")
    ] = False,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Run analysers on an ended sweep's stored weights."""
    with service() as client:
        choices = analyser_choices(analysers or (), settings)
        reopened = client.analyse(sweep, choices or None, replace=replace)
        if reopened.ended_at is not None:
            print(
                "Its trials have these analyses already, so there is nothing to do.",
                file=sys.stderr,
            )
        elif wait:
            ended = client.wait(reopened)
            show_sweep(ended, as_json, ended.analyses)
            return
        show_sweep(reopened, as_json)


@app.command()
def delete(
    sweep: SweepId,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete an ended sweep for good, with its results, artefacts and MLflow experiment."""
    with service() as client:
        found = client.sweep(sweep)
        if not yes:
            what = f"{found.id} ({printable(found.name)}) and its {found.trials.total} trials"
            typer.confirm(f"Delete {what}?", abort=True, err=True)
        client.delete(found)
        emit({"deleted": found.id}, as_json, lambda _: say(f"Deleted {found.id}"))
