"""Commands for a service's trials, data sets, nodes and catalog."""

from pathlib import Path
from typing import Annotated

import typer

from cltheory_api.cli import listings
from cltheory_api.cli.options import AsJson, Step, SweepId, TrialId, saved, service
from cltheory_api.cli.output import emit

app = typer.Typer()


@app.command()
def trials(sweep: SweepId, as_json: AsJson = False) -> None:
    """List a sweep's trials."""
    with service() as client:
        emit(client.trials(sweep), as_json, listings.print_trials)


@app.command()
def trial(trial: TrialId, as_json: AsJson = False) -> None:
    """Show a trial's parameters, notes, error and artefacts."""
    with service() as client:
        emit(client.trial(trial), as_json, listings.print_trial)


@app.command()
def metrics(
    trial: TrialId,
    metric: Annotated[str | None, typer.Option("--metric", "-m", help="Only this one.")] = None,
    step: Annotated[int | None, typer.Option(help="Only this one. 0 is the control.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a trial's curves and analyses."""
    with service() as client:
        emit(client.metrics(trial, metric, step=step), as_json, listings.print_measurements)


@app.command()
def artifact(
    trial: TrialId,
    name: Annotated[str, typer.Argument(help="As in weights.safetensors.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Left out: TRIAL-NAME.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Save one of a trial's artefacts."""
    with service() as client:
        content, path = client.artifact(trial, name), output or Path(f"{trial}-{name}")
        path.write_bytes(content)
        saved(path, as_json)


@app.command()
def figures(
    trial: TrialId,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .png or .svg file. Left out: TRIAL.png."),
    ] = None,
    step: Step = None,
    as_json: AsJson = False,
) -> None:
    """Save a trial's QQ plots, histograms and other figures."""
    with service() as client:
        saved(client.figures(trial, output or f"{trial}.png", step=step), as_json)


@app.command()
def upload(
    name: Annotated[str, typer.Argument(help="What specs will call it.")],
    file: Annotated[Path, typer.Argument(help="An .npz file.")],
    as_json: AsJson = False,
) -> None:
    """Upload a data set."""
    with service() as client:
        emit(client.upload(name, file), as_json, lambda one: listings.print_datasets([one]))


@app.command()
def datasets(as_json: AsJson = False) -> None:
    """List the uploaded data sets."""
    with service() as client:
        emit(client.datasets(), as_json, listings.print_datasets)


@app.command()
def nodes(as_json: AsJson = False) -> None:
    """List the machines that offer to run trials, and why any is refused."""
    with service() as client:
        emit(client.nodes(), as_json, listings.print_nodes)


@app.command()
def catalog(as_json: AsJson = False) -> None:
    """List every part, option, metric and claim."""
    with service() as client:
        emit(client.catalog(), as_json, listings.print_catalog)


@app.command()
def schema(as_json: AsJson = True) -> None:
    """Print the JSON Schema of a spec."""
    with service() as client:
        emit(client.spec_schema(), as_json, print)
