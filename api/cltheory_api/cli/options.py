"""What the commands that talk to a service share."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from cltheory_api.cli.exits import guarded
from cltheory_api.cli.output import emit, say
from cltheory_api.client import Client
from cltheory_core.problems import refusal

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
SweepId = Annotated[str, typer.Argument(metavar="SWEEP", help="A sweep's id.")]
TrialId = Annotated[str, typer.Argument(metavar="TRIAL", help="A trial's id.")]
AnalyserOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="ANALYSER.OPTION=VALUE", help="Set an analyser's option. May be repeated."
    ),
]
Step = Annotated[int | None, typer.Option(help="The training step. Default: the last.")]
Predict = Annotated[
    list[str] | None, typer.Option(help="Where to predict the metric, as in N:256 or d:256,N:64.")
]
Floor = Annotated[
    bool, typer.Option("--floor", help="Also fit a power law with a floor, a + b x^c.")
]
BestOver = Annotated[
    str | None, typer.Option(help="A parameter to tune: each point uses its best value.")
]
BestBy = Annotated[
    str | None, typer.Option(help="The metric that decides the best value for --best-over.")
]
Goal = Annotated[
    Literal["minimize", "maximize"] | None,
    typer.Option(help="Which direction of the deciding metric is better."),
]
PaperPlot = Annotated[
    Path | None,
    typer.Option(help="Also save the result, as .png, .svg, .pdf, a .tex table or .csv."),
]
Title = Annotated[str | None, typer.Option(help="The figure's title.")]
Seed = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="The column that identifies repetitions. Default: `seed`, if there is one.",
    ),
]
Delimiter = Annotated[
    str | None, typer.Option(metavar="comma|semicolon|tab|pipe|space", help="The CSV delimiter.")
]
Decimal = Annotated[str | None, typer.Option(metavar="point|comma", help="The decimal mark.")]


def output_option(meaning: str) -> Any:
    return typer.Option("--output", "-o", help=meaning)


@contextlib.contextmanager
def service() -> Iterator[Client]:
    with guarded(interruption_is_success=False), Client() as client:
        yield client


def assignments(flag: str, written: Sequence[str] | None) -> dict[str, list[str]]:
    found = defaultdict(list)
    for text in written or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise refusal(flag, f"{text!r} is not allowed", "write it as NAME=VALUE")
        found[name].append(value)
    return found


def seconds(text: str) -> float:
    """Of a length of time such as 90, 90s, 10m or 1.5h."""
    found = re.fullmatch(r"(\d+\.?\d*) *(s?|m|min|h|d)", text.strip().lower())
    if not (found and float(found[1])):
        raise typer.BadParameter(f"{text!r} is no length of time; write it as 90s, 10m or 2h")
    return float(found[1]) * {"m": 60, "h": 3600, "d": 86400}.get(found[2][:1], 1)


def budget_option(meaning: str) -> Any:
    return typer.Option(parser=seconds, metavar="TIME", help=meaning)


def typed(text: str) -> Any:
    """What it is as JSON, or else the text itself."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def analyser_choices(names: Iterable[str], settings: Sequence[str] | None) -> dict[str, Any]:
    """These analysers and any that `--set` names, each with its options."""
    choices: dict[str, dict[str, Any]] = {name: {} for name in names}
    for written, values in assignments("--set", settings).items():
        name, dot, option = written.partition(".")
        if not dot:
            fix = "write it as ANALYSER.OPTION=VALUE"
            raise refusal("--set", f"{written!r} names no analyser", fix)
        choices.setdefault(name, {})[option] = typed(values[-1])
    return choices


def saved(path: Path, as_json: bool) -> None:
    emit({"file": str(path)}, as_json, lambda _: say(f"Saved {path}"))
