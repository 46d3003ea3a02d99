"""Commands that start and follow a service's work."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cltheory_api.cli import listings
from cltheory_api.cli.examples import example_hint
from cltheory_api.cli.options import AsJson, DryRun, SweepId, Wait, follow, service, show_sweep
from cltheory_api.cli.output import emit, print_table
from cltheory_service.errors import NotFound
from cltheory_service.results.labels import printable

app = typer.Typer()


@app.command()
def submit(
    spec: Annotated[Path, typer.Argument(allow_dash=True, help="A YAML or JSON spec. - is stdin.")],
    wait: Wait = False,
    dry_run: DryRun = False,
    idempotency_key: Annotated[
        str | None, typer.Option(help="Sent again with the same spec, it gives the same sweep.")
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
        follow(client, sweep, wait, as_json)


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
            show_sweep(client.sweep(sweep), as_json)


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
        show_sweep(ended, as_json, ended.trials, ended.analyses)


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
