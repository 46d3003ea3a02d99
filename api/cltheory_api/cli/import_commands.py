"""Commands that bring results into a service, and take a sweep out of one."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cltheory_api.cli import listings
from cltheory_api.cli.options import (
    AsJson,
    Decimal,
    Delimiter,
    Seed,
    SweepId,
    output_option,
    saved,
    service,
)
from cltheory_api.cli.output import emit
from cltheory_core.problems import refusal

app = typer.Typer()


def _columns(meaning: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="COLUMN", help=f"{meaning} May be repeated.")


@app.command("import")
def import_results(
    source: Annotated[
        str, typer.Argument(help="A CSV or Parquet file, a bundle, or with --mlflow an experiment.")
    ],
    mlflow: Annotated[
        str | None, typer.Option(metavar="URI", help="The tracking URI of your own MLflow.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The sweep's name. Default: the source's.")
    ] = None,
    notes: Annotated[str | None, typer.Option(help="Notes to keep with the sweep.")] = None,
    parameter: Annotated[
        list[str] | None, _columns("A column that holds a parameter.", "--parameter", "-p")
    ] = None,
    metric: Annotated[
        list[str] | None, _columns("A column that holds a metric.", "--metric", "-m")
    ] = None,
    seed: Seed = None,
    label: Annotated[
        list[str] | None, _columns("A parameter that mixes numbers with words.")
    ] = None,
    ignore: Annotated[list[str] | None, _columns("A column to leave out.")] = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    as_json: AsJson = False,
) -> None:
    """Store results from elsewhere as a finished sweep, and say how they were read."""
    with service() as client:
        options: dict[str, Any] = {"name": name, "notes": notes, "seed": seed}
        options |= {"parameter": parameter, "metric": metric, "label": label, "ignore": ignore}
        if mlflow is None:
            sweep = client.import_file(source, delimiter=delimiter, decimal=decimal, **options)
        elif delimiter or decimal:
            raise refusal("--mlflow", "takes neither --delimiter nor --decimal", "remove them")
        else:
            sweep = client.import_mlflow(source, mlflow, **options)
        emit(sweep, as_json, listings.print_sweep)


@app.command()
def bundle(
    sweep: SweepId,
    output: Annotated[Path | None, output_option("The file to write. Default: SWEEP.zip.")] = None,
    weights: Annotated[
        bool, typer.Option("--weights", help="Include the trained weights.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Save an ended sweep as one file, which `cltheory import` can load into another service."""
    with service() as client:
        saved(client.bundle(sweep, output or f"{sweep}.zip", weights=weights), as_json)
