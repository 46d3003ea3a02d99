"""Commands that ask a service about results."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from cltheory_api.cli import listings, tables
from cltheory_api.cli.options import (
    AsJson,
    BestBy,
    BestOver,
    Floor,
    Goal,
    PaperPlot,
    Predict,
    Step,
    SweepId,
    Title,
    assignments,
    output_option,
    saved,
    service,
)
from cltheory_api.cli.output import emit
from cltheory_core.metrics import CONVERGED
from cltheory_core.problems import CATALOG, refusal, suggest

app = typer.Typer()

Metric = Annotated[
    str, typer.Option("--metric", "-m", help="A metric's name, or an expression of metrics.")
]
SweepIds = Annotated[
    list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Sweep ids. Default: all sweeps.")
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        "-w",
        metavar="NAME=VALUE",
        help="Use only the trials that match. May be repeated.",
    ),
]
Plot = Annotated[Path | None, typer.Option(help="Save the figure too, as .png or .svg.")]

_MOST_COLUMNS = 8
"""Of imported tables' metrics, in a listing."""
_OWN_FLAGS = {"sweep", "metric", "by", "against", "within", "range", "predict", "floor", "goal"}
_OWN_FLAGS |= {"best_over", "best_by", "plot", "heatmap", "title", "file", "self"}
_OWN_FLAGS |= {"between", "baseline"}


@app.command()
def claims(
    sweep: SweepId,
    claim: Annotated[
        list[str] | None, typer.Option(help="Only this claim. May be repeated.")
    ] = None,
    tolerance: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLAIM.OPTION=VALUE", help="Override a claim's tolerance. May be repeated."
        ),
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="Test the `claims` in this file, in place of the sweep's.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Show every series and check.")] = False,
    as_json: AsJson = False,
) -> None:
    """Test the theory's claims on a sweep's results, and print the verdicts."""
    with service() as client:
        limits = {
            name: values[-1] for name, values in assignments("--tolerance", tolerance).items()
        }
        if file and (claim or limits):
            raise refusal("--file", "has its own claims", "leave the other flags out")
        found = (
            client.judge(sweep, file) if file else client.claims(sweep, claim, tolerances=limits)
        )
        emit(found, as_json, tables.print_checks if full else tables.print_verdicts)


@app.command()
def scaling(
    metric: Metric,
    by: Annotated[str, typer.Option(help="The numeric parameters to fit against, as in d or d,N.")],
    sweeps: SweepIds = None,
    where: Where = None,
    step: Step = None,
    range: Annotated[
        list[str] | None, typer.Option(help="The range to fit over, as in d:16..128.")
    ] = None,
    predict: Predict = None,
    floor: Floor = False,
    best_over: BestOver = None,
    best_by: BestBy = None,
    goal: Goal = None,
    plot: PaperPlot = None,
    heatmap: Annotated[
        bool, typer.Option("--heatmap", help="Plot two axes as a heat map.")
    ] = False,
    title: Title = None,
    as_json: AsJson = False,
) -> None:
    """Fit how a metric scales, beside the theory and the untrained control."""
    with service() as client:
        if plot is None and (heatmap or title):
            raise refusal("--plot", "is missing", "name a file for the figure")
        answer = client.scaling(
            metric,
            by,
            sweeps or None,
            range=range,
            predict=predict,
            floor=floor,
            best_over=best_over,
            best_by=best_by,
            goal=goal,
            plot=plot,
            heatmap=heatmap,
            title=title,
            **_filters(where, step),
        )
        emit(answer, as_json, tables.print_scaling)


@app.command()
def compare(
    metric: Metric,
    between: Annotated[
        str, typer.Option(help="The parameter to compare, such as objective, or `sweep`.")
    ],
    baseline: Annotated[str, typer.Option(help="The value that the others are compared with.")],
    by: Annotated[str, typer.Option(help="The numeric parameter to compare along.")] = "N",
    sweeps: SweepIds = None,
    where: Where = None,
    step: Step = None,
    range: Annotated[
        list[str] | None, typer.Option(help="The range to fit over, as in 16..128.")
    ] = None,
    best_over: BestOver = None,
    best_by: BestBy = None,
    goal: Goal = None,
    plot: PaperPlot = None,
    title: Title = None,
    as_json: AsJson = False,
) -> None:
    """Test whether one method beats another, and how the difference changes along an axis."""
    with service() as client:
        answer = client.compare(
            *(metric, between, baseline, by, sweeps or None),
            range=range,
            best_over=best_over,
            best_by=best_by,
            goal=goal,
            plot=plot,
            title=title,
            **_filters(where, step),
        )
        emit(answer, as_json, tables.print_comparison)


@app.command()
def relation(
    metric: Metric,
    against: Annotated[str, typer.Option(help="The metric on the x axis.")],
    sweeps: SweepIds = None,
    within: Annotated[list[str] | None, typer.Option(help="A parameter to hold fixed.")] = None,
    where: Where = None,
    step: Step = None,
    plot: Plot = None,
    title: Title = None,
    as_json: AsJson = False,
) -> None:
    """Correlate one metric with another across configurations."""
    with service() as client:
        answer = client.relation(
            metric,
            against,
            sweeps or None,
            within=within,
            plot=plot,
            title=title,
            **_filters(where, step),
        )
        emit(answer, as_json, tables.print_relation)


@app.command()
def best(
    sweep: SweepId,
    metric: Annotated[
        str | None,
        typer.Option("--metric", "-m", help="The metric to rank by. Default: the spec's."),
    ] = None,
    goal: Goal = None,
    limit: Annotated[int, typer.Option(help="How many configurations to show.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Rank a sweep's configurations by their mean over seeds."""
    with service() as client:
        emit(client.best(sweep, metric, goal=goal, limit=limit), as_json, tables.print_ranking)


@app.command()
def results(
    sweeps: SweepIds = None,
    metric: Annotated[
        list[str] | None, typer.Option("--metric", "-m", help="A column to show. May be repeated.")
    ] = None,
    where: Where = None,
    step: Step = None,
    as_json: AsJson = False,
) -> None:
    """Show a row for each trial. --json has every column."""
    with service() as client:
        expressions = [text.strip() for text in metric or () if re.search(r"[-+*/^(]", text)]
        rows = client.rows(sweeps or None, metric=expressions or None, **_filters(where, step))
        entries = client.catalog().metrics
        listed = (client.sweep(one) for one in dict.fromkeys(row["sweep_id"] for row in rows))
        theirs = [name for one in listed for name in one.spec.get("columns", {}).get("metrics", ())]
        known = [*(entry.name for entry in entries), *theirs]
        columns = {name for row in rows for name in row}
        if rows and (lacking := [name for name in metric or () if name not in columns]):
            fix = (
                "see the catalog for what measures it"
                if lacking[0] in known
                else suggest(lacking[0], known, CATALOG)
            )
            raise refusal("--metric", f"no trial has {lacking[0]!r}", fix)
        shown = metric or [
            "train.loss",
            CONVERGED,
            *(entry.name for entry in entries if entry.headline),
            *theirs[:_MOST_COLUMNS],
        ]
        emit(
            rows,
            as_json,
            lambda _: listings.print_rows(
                rows, known, [*dict.fromkeys(shown)], controls=bool(metric)
            ),
        )


@app.command()
def export(
    output: Annotated[Path, output_option("A .csv, .parquet or .json file.")],
    sweeps: SweepIds = None,
    where: Where = None,
    step: Step = None,
    as_json: AsJson = False,
) -> None:
    """Save a row for each trial."""
    with service() as client:
        saved(client.export(output, sweeps or None, **_filters(where, step)), as_json)


@app.command()
def report(
    sweep: SweepId,
    output: Annotated[Path | None, output_option("The file to write. Default: SWEEP.html.")] = None,
    as_json: AsJson = False,
) -> None:
    """Save a sweep's report as one self-contained HTML file."""
    with service() as client:
        saved(client.report(sweep, output or f"{sweep}.html"), as_json)


def _filters(where: Sequence[str] | None, step: int | None) -> dict[str, Any]:
    found = assignments("--where", where)
    if own := sorted(found.keys() & _OWN_FLAGS):
        raise refusal("--where", f"{own[0]} is no filter", "see --help for its flag")
    return {"step": step, **found}
