"""`cltheory analyse`, on a sweep or a file of embeddings. Only a file makes it import torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cltheory_api.cli.exits import guarded
from cltheory_api.cli.options import AnalyserOptions, AsJson, analyser_choices
from cltheory_api.cli.output import emit, print_table, say
from cltheory_api.cli.sweep_commands import analyse_sweep
from cltheory_core.problems import InvalidInput, Problem, refusal
from cltheory_service.scaling.rows import figure

if TYPE_CHECKING:
    from cltheory_core.embeddings.answers import EmbeddingAnalysis

app = typer.Typer()


_SWEEPS, _FILES, _TABLES = "For a sweep", "For a file", "For a table that leaves a doubt"


def _of_sweeps(meaning: str, *names: str) -> Any:
    return typer.Option(*names, help=meaning, rich_help_panel=_SWEEPS)


def _of_files(meaning: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=meaning, rich_help_panel=_FILES, **more)


def _of_tables(meaning: str) -> Any:
    return typer.Option(help=meaning, rich_help_panel=_TABLES)


@app.command("analyze", short_help="Another spelling of `analyse`.")
@app.command()
def analyse(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SWEEP|FILE",
            help="A sweep's id, or an .npy, .npz, .safetensors, CSV or Parquet file.",
        ),
    ],
    analysers: Annotated[
        list[str] | None, typer.Argument(help="The analysers to run. Default: all that apply.")
    ] = None,
    analyser: Annotated[
        list[str] | None,
        typer.Option("--analyser", "-a", help="Run only this analyser. May be repeated."),
    ] = None,
    settings: AnalyserOptions = None,
    as_json: AsJson = False,
    replace: Annotated[
        bool,
        _of_sweeps("Replace stored values that were measured with other options.", "--replace"),
    ] = False,
    wait: Annotated[bool, _of_sweeps("Wait until the analysis ends.", "--wait")] = False,
    embeddings: Annotated[
        str | None,
        _of_files("The array of embeddings, or their columns, as in 'e*'.", metavar="NAME"),
    ] = None,
    views: Annotated[
        str | None,
        _of_files("The embeddings of a second view of each sample.", metavar="FILE|NAME"),
    ] = None,
    labels: Annotated[
        str | None, _of_files("Each sample's class, or a number to predict.", metavar="FILE|NAME")
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        _of_files("What the labels are. By default, text and whole numbers are classes."),
    ] = None,
    unlabelled: Annotated[
        str | None, _of_files("The label that marks an unlabelled sample.", metavar="LABEL|none")
    ] = None,
    temperature: Annotated[
        float, _of_files("The temperature for uniformity and the losses.")
    ] = 0.5,
    batch_size: Annotated[
        int, _of_files("The batch size for the losses.", "--batch-size", "-N")
    ] = 128,
    seed: Annotated[int, _of_files("The seed of the analysers' random draws.")] = 0,
    output: Annotated[
        Path | None,
        _of_files(
            "Where to save the report. Default: FILE.html in this folder.",
            "--output",
            "-o",
            dir_okay=False,
        ),
    ] = None,
    drop: Annotated[list[str] | None, _of_tables("A column to leave out. May be repeated.")] = None,
    categorical: Annotated[
        list[str] | None, _of_tables("A column of labels that mixes text and numbers.")
    ] = None,
    header: Annotated[bool | None, _of_tables("Whether the first row names the columns.")] = None,
    index: Annotated[bool | None, _of_tables("Whether the first column names the rows.")] = None,
    delimiter: Annotated[
        str | None, _of_tables("The CSV delimiter: comma, semicolon, tab, pipe or space.")
    ] = None,
    decimal: Annotated[str | None, _of_tables("The decimal mark: point or comma.")] = None,
) -> None:
    """Run analysers on a sweep's stored weights, or on a file of your own embeddings.

    Given the id of a sweep that has ended, the service measures its trials and stores the values.

    Given a file, this needs no service. It prints the metrics and writes an HTML report.

    `analyse` and `analyze` are the same command.
    """
    with guarded(interruption_is_success=False):
        file, named = Path(source), [*(analysers or ()), *(analyser or ())]
        if not file.exists() or file.is_dir():
            if file.suffix or file.name != source:
                fix = "give a file of embeddings, or an id that `cltheory status` lists"
                raise refusal(source, "is neither a file nor a sweep's id", fix)
            _refuse_flags(context, (_FILES, _TABLES), f"is for a file, and {source} is no file")
            choices = analyser_choices(named, settings)
            analyse_sweep(source, choices, replace=replace, wait=wait, as_json=as_json)
            return
        _refuse_flags(context, (_SWEEPS,), f"is for a sweep, and {source} is a file")
        report = _report_path(output or Path(f"{file.name}.html"), file, views, labels)
        from cltheory_core.configuration.analysers import default_choices
        from cltheory_core.embeddings import analysis
        from cltheory_service.reports.embeddings import embeddings_report

        choices = analyser_choices(named or default_choices(), settings)
        table = {"drop": drop, "categorical": categorical, "header": header, "index": index}
        found = analysis.analyze(
            file,
            embeddings=embeddings,
            views=views,
            labels=labels,
            task=task,
            table=table | {"delimiter": delimiter, "decimal": decimal, "unlabelled": unlabelled},
            analysers=choices if named or settings else None,
            temperature=temperature,
            N=batch_size,
            seed=seed,
        )
        report.write_bytes(embeddings_report(found, file.name))
        emit(found, as_json, _print)
        if not as_json:
            say(f"\nReport: {report}")


def _refuse_flags(context: typer.Context, panels: tuple[str, ...], cause: str) -> None:
    """Raises `InvalidInput` if a flag was given that the help shows in one of these panels."""
    if problems := [
        Problem("/".join([*flag.opts, *flag.secondary_opts]), cause, "leave it out")
        for flag in context.command.params
        if getattr(flag, "rich_help_panel", None) in panels
        and getattr(context.get_parameter_source(str(flag.name)), "name", "") == "COMMANDLINE"
    ]:
        raise InvalidInput(*problems)


def _report_path(report: Path, *inputs: Path | str | None) -> Path:
    if not report.parent.is_dir():
        raise refusal("--output", f"{report.parent} is no folder", "create it first")
    if any(one and Path(one).resolve() == report.resolve() for one in inputs):
        raise refusal("--output", "would overwrite the input", "name another file")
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
