"""The commands and their flags. Those that start the stack import it only when they run."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from cltheory_api.cli import (
    analyze,
    answer_commands,
    examples,
    fit,
    import_commands,
    node_commands,
    slurm,
    store_commands,
    sweep_commands,
    token_commands,
)
from cltheory_api.cli.exits import guarded
from cltheory_api.cli.options import AsJson, budget_option
from cltheory_api.cli.output import say
from cltheory_core.problems import refusal, suggest
from cltheory_workers.startup import lasting_objects


class _Commands(TyperGroup):
    """Typer would show `<bool>` after a flag, and suggest commands that are no near miss."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        commands: list[Any] = [self]
        for command in commands:
            commands += getattr(command, "commands", {}).values()
            for flag in (p for p in command.get_params(ctx) if getattr(p, "is_flag", False)):
                flag.metavar = ""
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) not in self.commands:
            fix = suggest(name, self.commands, "`cltheory --help`")
            ctx.fail(f"there is no command {name!r}; {fix}")
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)

_USUAL_BUDGET = 600
Port = Annotated[
    int | None,
    typer.Option(
        min=0, max=65535, help="The API's port. Default: 8000, or a free port if that is taken."
    ),
]
Host = Annotated[
    str, typer.Option(help="The address to listen on. Any but loopback needs a token.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"cltheory {version('cltheory')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Run sweeps of contrastive learning, and measure how the results scale with d and N.

    `run`, `serve`, `move`, `token` and `node` keep their state under CLTHEORY_HOME (by default
    ~/.cltheory). `doctor`, `example`, `fit` and `analyse FILE` need no service. The others talk to
    the service at CLTHEORY_URL (by default http://127.0.0.1:8000).
    """


@app.command()
def run(
    spec: Annotated[Path, typer.Argument(dir_okay=False, help="A YAML or JSON spec.")],
    dataset: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FILE",
            help="Upload your own data set under this name first. May be repeated.",
        ),
    ] = None,
    parts: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="A Python file that defines parts of your own. May be repeated.",
        ),
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Print every table and verdict too.")
    ] = False,
    settle: Annotated[
        bool, typer.Option("--settle", help="Then add trials to decide any inconclusive verdicts.")
    ] = False,
    budget: Annotated[
        float | None, budget_option("The time budget for --settle. Default: 10m.")
    ] = None,
) -> None:
    """Start Ray and MLflow, run one sweep, print a summary of its results, and stop."""
    with guarded(interruption_is_success=False, needs_unix=True):
        if not spec.exists():
            fix = examples.example_hint(spec) or "give a YAML or JSON spec"
            raise refusal(str(spec), "does not exist", fix)
        with lasting_objects():
            from cltheory_api.cli.run import run_sweep

        budget = budget or (_USUAL_BUDGET if settle else None)
        succeeded = run_sweep(spec, dataset or [], parts or [], full=full, budget=budget)
    raise typer.Exit(0 if succeeded else 1)


@app.command()
def serve(port: Port = None, host: Host = "127.0.0.1") -> None:
    """Start the API, with Ray and MLflow unless external ones are set, and run until Ctrl-C."""
    with guarded(interruption_is_success=True, needs_unix=True):
        with lasting_objects():
            from cltheory_api.cli.service import serve_for_ever

        serve_for_ever(port, host)


@app.command()
def move(
    home: Annotated[Path, typer.Argument(help="The home folder of a stopped service.")],
) -> None:
    """Copy a service's home folder to CLTHEORY_DATABASE_URL and CLTHEORY_STORAGE, and verify it."""
    with guarded(interruption_is_success=False, needs_unix=True):
        from cltheory_service.moving import move_home
        from cltheory_service.settings import read_settings

        move_home(home.expanduser().resolve(), read_settings(), say)


@app.command()
def doctor(port: Port = None, host: Host = "127.0.0.1", as_json: AsJson = False) -> None:
    """Check that `serve` would work here, and say how to fix any problem. It changes nothing."""
    with guarded(interruption_is_success=False, needs_unix=True):
        from cltheory_api.cli.doctor import diagnose

        healthy = diagnose(port, host, as_json=as_json)
    raise typer.Exit(0 if healthy else 1)


app.add_typer(examples.app)
app.add_typer(analyze.app)
app.add_typer(slurm.app)
for commands in (sweep_commands, answer_commands, store_commands, fit, import_commands):
    app.add_typer(commands.app)
app.add_typer(node_commands.app, name="node")
app.add_typer(token_commands.app, name="token")
