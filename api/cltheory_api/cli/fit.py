"""`cltheory fit`: answers about a file of results. It needs no service, torch or Ray."""

import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from cltheory_api import frames
from cltheory_api.cli import tables
from cltheory_api.cli.exits import guarded
from cltheory_api.cli.options import (
    AsJson,
    BestBy,
    BestOver,
    Decimal,
    Delimiter,
    Floor,
    Goal,
    PaperPlot,
    Predict,
    Seed,
    Title,
)
from cltheory_api.cli.output import emit
from cltheory_core.problems import refusal
from cltheory_service.scaling.schemas import Comparison, Scaling

app = typer.Typer()

_Answer = TypeVar("_Answer", Scaling, Comparison)


@app.command()
def fit(
    file: Annotated[Path, typer.Argument(help="A CSV or Parquet file with a row for each run.")],
    metric: Annotated[str, typer.Option("--metric", "-m", help="A column, or an expression.")],
    by: Annotated[str, typer.Option(help="The numeric columns to fit against, as in N or d,N.")],
    series: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="A column whose values get separate fits. May be repeated."
        ),
    ] = None,
    seed: Seed = None,
    range: Annotated[
        list[str] | None, typer.Option(help="The range to fit over, as in N:16..128.")
    ] = None,
    predict: Predict = None,
    floor: Floor = False,
    best_over: BestOver = None,
    best_by: BestBy = None,
    goal: Goal = None,
    between: Annotated[str | None, typer.Option(help="Compare the values of this column.")] = None,
    baseline: Annotated[
        str | None, typer.Option(help="The value that the others are compared with.")
    ] = None,
    plot: PaperPlot = None,
    title: Title = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    as_json: AsJson = False,
) -> None:
    """Fit how a column of your own table scales, or compare its methods. It needs no service."""
    with guarded(interruption_is_success=False):
        if (between is None) != (baseline is None):
            raise refusal("--between", "and --baseline need each other", "give both, or neither")
        if between and (predict or floor):
            raise refusal("--between", "takes neither --predict nor --floor", "remove them")
        from cltheory_service.imports.sheets import read_results  # pandas is slow to import.

        results = read_results(file, delimiter, decimal)
        read = re.findall(r"(?<=`)[^`]+(?=`)|[\w.:]+", f"{metric} {best_by or ''}")
        results.check_numbers({metric, best_by or "", best_over or "", *by.split(","), *read})
        shared: dict[str, Any] = {"series": series or (), "seed": seed, "range": range}
        shared |= {"best_over": best_over, "best_by": best_by, "goal": goal}
        if between:
            gap = frames.compare(results.frame, metric, between, baseline, by, **shared)
            emit(_finish(gap, results.notes, plot, title), as_json, tables.print_comparison)
        else:
            law = frames.fit(results.frame, metric, by, predict=predict, floor=floor, **shared)
            emit(_finish(law, results.notes, plot, title), as_json, tables.print_scaling)


def _finish(answer: _Answer, notes: list[str], plot: Path | None, title: str | None) -> _Answer:
    """Save its figure, and add what was decided in reading the file."""
    if plot:
        answer.save(plot, title)
    answer.notes += notes
    return answer
