"""Commands for a service's trials, data sets, nodes and catalog."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from cltheory_api.cli import listings
from cltheory_api.cli.options import (
    AsJson,
    Decimal,
    Delimiter,
    Step,
    SweepId,
    TrialId,
    output_option,
    saved,
    service,
)
from cltheory_api.cli.output import emit, say
from cltheory_core.data.readers.options import ReadingOptions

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
    metric: Annotated[
        str | None, typer.Option("--metric", "-m", help="Show only this metric.")
    ] = None,
    step: Annotated[
        int | None, typer.Option(help="Show only this step. 0 is the untrained control.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a trial's curves and analyses."""
    with service() as client:
        emit(client.metrics(trial, metric, step=step), as_json, listings.print_measurements)


@app.command()
def artifact(
    trial: TrialId,
    name: Annotated[str, typer.Argument(help="The artefact's name, such as weights.safetensors.")],
    output: Annotated[Path | None, output_option("The file to write. Default: TRIAL-NAME.")] = None,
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
        Path | None, output_option("A .png or .svg file. Default: TRIAL.png.")
    ] = None,
    step: Step = None,
    as_json: AsJson = False,
) -> None:
    """Save a trial's QQ plots, histograms and other figures."""
    with service() as client:
        saved(client.figures(trial, output or f"{trial}.png", step=step), as_json)


_Name = Annotated[str, typer.Argument(help="The name that specs will use for the data set.")]
_Task = Annotated[
    str | None,
    typer.Option(
        metavar="classification|regression",
        help="Whether the labels are classes or numbers, if that is unclear.",
    ),
]
_ImageSize = Annotated[
    int | None, typer.Option(help="Resize and crop each image to a square of this many pixels.")
]
_HeldOut = Annotated[
    str | None,
    typer.Option(metavar="FOLDER", help="The folder of held-out images, beside `train`."),
]
_Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")]
_Unlabelled = Annotated[
    str | None,
    typer.Option(metavar="LABEL|none", help="The label that marks an unlabelled sample."),
]
_Array = Annotated[
    str | None, typer.Option(metavar="ARRAY", help="The name of this array in an .npz.")
]


def _given(context: typer.Context) -> dict[str, Any]:
    """The reading options among a command's arguments."""
    given = context.params.items()
    return {
        n: value for n, value in given if n in ReadingOptions.model_fields and value not in ((), [])
    }


def _columns(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{meaning} May be repeated.")


@app.command()
def upload(
    context: typer.Context,
    name: _Name,
    file: Annotated[Path, typer.Argument(help="An .npz, .npy, CSV, Parquet or zip of images.")],
    target: _Target = None,
    task: _Task = None,
    drop: Annotated[list[str] | None, _columns("A column or array to leave out.")] = None,
    categorical: Annotated[
        list[str] | None, _columns("A column whose values are categories.")
    ] = None,
    header: Annotated[
        bool | None, typer.Option(help="Whether the first row names the columns.")
    ] = None,
    index: Annotated[
        bool | None, typer.Option(help="Whether the first column only names the rows.")
    ] = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    image_size: _ImageSize = None,
    held_out: _HeldOut = None,
    unlabelled: _Unlabelled = None,
    image_shape: Annotated[
        str | None,
        typer.Option(
            metavar="28x28|32x32x3", help="Read each row of numbers as an image of this shape."
        ),
    ] = None,
    x_train: _Array = None,
    x_test: _Array = None,
    y_train: _Array = None,
    y_test: _Array = None,
    x2_train: _Array = None,
    x2_test: _Array = None,
    as_json: AsJson = False,
) -> None:
    """Upload a data set, and say how it was read."""
    with service() as client:
        before = next((data for data in client.datasets() if data.name == name), None)
        uploaded = client.upload(name, file, **_given(context))
        emit(uploaded, as_json, listings.print_dataset)
        if before and before.data_hash != uploaded.data_hash and not as_json:
            say(f"It replaces other data named {name}. Sweeps that were submitted on that keep it.")


@app.command()
def register(
    context: typer.Context,
    name: _Name,
    folder: Annotated[
        str | None,
        typer.Argument(
            help="The folder's absolute path on the service's machine. Omit it to follow a "
            "registration in progress."
        ),
    ] = None,
    task: _Task = None,
    image_size: _ImageSize = None,
    held_out: _HeldOut = None,
    target: _Target = None,
    unlabelled: _Unlabelled = None,
    as_json: AsJson = False,
) -> None:
    """Register a folder of images too large for memory.

    Only an admin can do this. The service continues the registration after Ctrl-C.
    """
    with service() as client:
        if folder is not None:
            client.register(name, folder, **_given(context))
        emit(client.wait_for_folder(name), as_json, listings.print_dataset)


@app.command()
def datasets(as_json: AsJson = False) -> None:
    """List the uploaded and registered data sets."""
    with service() as client:
        emit(client.datasets(), as_json, listings.print_datasets)


@app.command()
def delete_dataset(
    name: Annotated[str, typer.Argument(help="The name that `cltheory datasets` lists.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete a data set that no sweep needs. A registered folder's own files stay."""
    with service() as client:
        if not yes:
            typer.confirm(f"Delete the data set {name}?", abort=True, err=True)
        client.delete_dataset(name)
        emit({"deleted": name}, as_json, lambda _: say(f"Deleted {name}"))


@app.command()
def nodes(as_json: AsJson = False) -> None:
    """List the machines that offer to run trials, and the reason for any that is rejected."""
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
        print(json.dumps(client.spec_schema(), indent=1))
