"""Commands that start, follow and stop a service's work."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from cltheory_api.cli import listings
from cltheory_api.cli.options import AsJson, SweepId, assignments, service
from cltheory_api.cli.output import emit, print_table
from cltheory_api.schemas import AnalysisCounts, SweepOut, TrialCounts

app = typer.Typer()

Wait = Annotated[bool, typer.Option("--wait", help="Follow it until it ends.")]


@app.command()
def submit(
    spec: Annotated[Path, typer.Argument(allow_dash=True, help="A YAML or JSON spec. - is stdin.")],
    wait: Wait = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would run.")] = False,
    idempotency_key: Annotated[
        str | None, typer.Option(help="Sent again with the same spec, it gives the same sweep.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send a sweep to the service."""
    with service() as client:
        content = sys.stdin.buffer.read() if str(spec) == "-" else spec
        if dry_run:
            emit(client.plan(content), as_json, listings.print_plan)
            return
        sweep = client.submit(content, idempotency_key=idempotency_key)
        if wait:
            print(
                f"Submitted {sweep.id}. Ctrl-C stops waiting, and not the sweep.", file=sys.stderr
            )
            sweep = client.wait(sweep)
        _show(sweep, as_json, *([sweep.trials] if wait else []))


@app.command()
def status(
    sweep: Annotated[str | None, typer.Argument(help="Left out: list all sweeps.")] = None,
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
        float | None, typer.Option(min=0, help="Give up after these seconds.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Follow a sweep until it ends. Exits with 1 if any of its work failed or was cancelled."""
    with service() as client:
        ended = client.wait(sweep, timeout=timeout)
        _show(ended, as_json, ended.trials, ended.analyses)


@app.command()
def cancel(sweep: SweepId, as_json: AsJson = False) -> None:
    """Stop a sweep's unfinished work. Finished trials keep their results."""
    with service() as client:
        _show(client.cancel(sweep), as_json)


@app.command()
def analyse(
    sweep: SweepId,
    analysers: Annotated[list[str] | None, typer.Argument(help="Left out: all that suit.")] = None,
    option: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="ANALYSER.OPTION=VALUE", help="May be repeated."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace values that came from other options.")
    ] = False,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Run analysers on an ended sweep's stored weights."""
    with service() as client:
        choices: dict[str, dict[str, Any]] = {name: {} for name in analysers or ()}
        for written, values in assignments("--set", option).items():
            name, _, key = written.partition(".")
            choices.setdefault(name, {})[key] = _value(values[-1])
        reopened = client.analyse(sweep, choices or None, replace=replace)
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


@app.command()
def health(as_json: AsJson = False) -> None:
    """Check the service's SQL, Ray and MLflow. Exits with 1 if sweeps cannot run."""
    with service() as client:
        state = client.readiness()
    emit(state, as_json, lambda _: print_table(("part", "state"), state.checks.items()))
    raise typer.Exit(0 if state.ready else 1)


def _show(sweep: SweepOut, as_json: bool, *judged: TrialCounts | AnalysisCounts) -> None:
    """Exits with 1 if any of the judged work failed or was cancelled."""
    emit(sweep, as_json, listings.print_sweep)
    if any(counts.failed or counts.cancelled for counts in judged):
        raise typer.Exit(1)


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
