"""Commands for the machines of a cluster. Each runs on the machine that it is about."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated

import typer

from cltheory_api.cli.exits import guarded
from cltheory_api.cli.options import budget_option
from cltheory_api.cli.output import say
from cltheory_core.problems import refusal

if TYPE_CHECKING:
    from cltheory_service.settings import Address

app = typer.Typer(no_args_is_help=True, help="Make this machine part of a Ray cluster.")

Head = Annotated[
    str,
    typer.Argument(
        metavar="HOST[:PORT]", help="The address at which all machines reach Ray's head."
    ),
]


@app.command()
def head(
    address: Head,
    dashboard_host: Annotated[str, typer.Option(help="The dashboard's address.")] = "127.0.0.1",
    dashboard_port: Annotated[
        int, typer.Option(min=1, max=65535, help="The dashboard's port.")
    ] = 8265,
) -> None:
    """Run Ray's head and its dashboard here, until Ctrl-C. The head runs no trials."""
    with guarded(interruption_is_success=True, needs_unix=True):
        from cltheory_service.cluster.node_command import keep_head
        from cltheory_service.settings import Address, read_settings

        keep_head(read_settings(), _address(address), Address(dashboard_host, dashboard_port), say)


@app.command()
def join(
    address: Head,
    idle: Annotated[
        float | None, budget_option("Leave the cluster after this long without trials.")
    ] = None,
) -> None:
    """Run the cluster's trials here, until Ctrl-C. Put Ray's token in CLTHEORY_RAY_TOKEN."""
    with guarded(interruption_is_success=True, needs_unix=True):
        from cltheory_service.cluster.node_command import keep_worker
        from cltheory_service.settings import read_settings

        keep_worker(read_settings(), _address(address), say, idle or math.inf)


@app.command()
def drivers() -> None:
    """Run a service's Tune drivers here, isolated from its credentials, until Ctrl-C."""
    with guarded(interruption_is_success=True, needs_unix=True):
        from cltheory_service.scheduling.drivers_command import keep_drivers
        from cltheory_service.settings import read_settings

        keep_drivers(read_settings(), say)


@app.command()
def check() -> None:
    """Say whether the service has admitted this machine's worker. Exits with 1 if not."""
    with guarded(interruption_is_success=False, needs_unix=True):
        from cltheory_service.cluster.node_command import standing
        from cltheory_service.settings import read_settings

        admitted, words = standing(read_settings())
    say(words)
    raise typer.Exit(0 if admitted else 1)


def _address(text: str) -> Address:
    from cltheory_service.settings import Address

    try:
        return Address.parse(text)
    except ValueError as error:
        raise refusal("address", f"{text!r} is not allowed", str(error)) from None
