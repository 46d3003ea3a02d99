"""`cltheory analyze`: the analysers on a file of embeddings. It imports torch only when it runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cltheory_api.cli.exits import guarded
from cltheory_api.cli.options import AnalyserOptions, AsJson, analyser_choices
from cltheory_api.cli.output import emit, print_table, say
from cltheory_core.problems import InvalidInput, Problem
from cltheory_service.scaling.rows import figure

if TYPE_CHECKING:
    from cltheory_core.embeddings.answers import EmbeddingAnalysis

app = typer.Typer()


def _of_tables(meaning: str, **more: Any) -> Any:
    return typer.Option(help=meaning, rich_help_panel="Tables, where one leaves a doubt", **more)


@app.command()
def analyze(
    file: Annotated[
        Path,
        typer.Argument(exists=True, dir_okay=False, help=".npy, .npz, .safetensors, CSV, Parquet."),
    ],
    embeddings: Annotated[
        str | None, typer.Option(metavar="NAME", help="Their array, or columns as in 'e*'.")
    ] = None,
    views: Annotated[
        str | None, typer.Option(metavar="FILE|NAME", help="A second view of each sample.")
    ] = None,
    labels: Annotated[
        str | None, typer.Option(metavar="FILE|NAME", help="Classes, or a number to predict.")
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        typer.Option(help="Left out: text and whole numbers are classes."),
    ] = None,
    unlabelled: Annotated[
        str | None, typer.Option(metavar="LABEL|none", help="What marks a sample without a class.")
    ] = None,
    analyser: Annotated[
        list[str] | None, typer.Option("--analyser", "-a", help="Only this one. May be repeated.")
    ] = None,
    settings: AnalyserOptions = None,
    temperature: Annotated[float, typer.Option(help="For uniformity and the losses.")] = 0.5,
    batch_size: Annotated[int, typer.Option("--batch-size", "-N", help="For the losses.")] = 128,
    seed: Annotated[int, typer.Option(help="Of the analysers' random draws.")] = 0,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="Left out: FILE.html, here."),
    ] = None,
    as_json: AsJson = False,
    drop: Annotated[list[str] | None, _of_tables("A column to leave out. May be repeated.")] = None,
    categorical: Annotated[list[str] | None, _of_tables("Labels of both text and numbers.")] = None,
    header: Annotated[bool | None, _of_tables("Whether the first row names the columns.")] = None,
    index: Annotated[bool | None, _of_tables("Whether the first column names the rows.")] = None,
    delimiter: Annotated[str | None, _of_tables("comma, semicolon, tab, pipe or space.")] = None,
    decimal: Annotated[str | None, _of_tables("The decimal mark: point or comma.")] = None,
) -> None:
    """Measure your own embeddings and write a report, with no server. For a sweep: `analyse`."""
    with guarded(interruption_is_success=False):
        report = _report_path(output or Path(f"{file.name}.html"), file, views, labels)
        from cltheory_core.configuration.analysers import default_choices
        from cltheory_core.embeddings import analysis
        from cltheory_service.reports.embeddings import embeddings_report

        choices = analyser_choices(analyser or default_choices(), settings)
        table = {"drop": drop, "categorical": categorical, "header": header, "index": index}
        found = analysis.analyze(
            file,
            embeddings=embeddings,
            views=views,
            labels=labels,
            task=task,
            table=table | {"delimiter": delimiter, "decimal": decimal, "unlabelled": unlabelled},
            analysers=choices if analyser or settings else None,
            temperature=temperature,
            N=batch_size,
            seed=seed,
        )
        report.write_bytes(embeddings_report(found, file.name))
        emit(found, as_json, _print)
        if not as_json:
            say(f"\nReport: {report}")


def _report_path(report: Path, *inputs: Path | str | None) -> Path:
    if not report.parent.is_dir():
        raise InvalidInput(Problem("--output", f"{report.parent} is no folder", "create it first"))
    if any(one and Path(one).resolve() == report.resolve() for one in inputs):
        raise InvalidInput(Problem("--output", "would overwrite the input", "name another file"))
    return report


def _print(found: "EmbeddingAnalysis") -> None:
    say(found.description, style="bold")
    for note in found.notes:
        say(f"note: {note}")
    for section in found.sections:
        rows = [(one.metric, figure(one.value), figure(one.null)) for one in section.figures]
        print_table(("metric", "measured", "null"), rows, f"{section.analyser}, on {section.scope}")
        for note in section.notes:
            say(f"note: {note}")
    if found.left_out:
        say("\nLeft out", style="bold")
        for name, reason in found.left_out.items():
            say(f"{name}: {reason}")
    if found.collapse:
        say(f"\nwarning: these embeddings have {found.collapse}", style="bold red")
