"""Commands for API tokens. They work on the database, whether or not the service is up."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from cltheory_api.cli.exits import guarded
from cltheory_api.cli.options import AsJson
from cltheory_api.cli.output import emit, print_table
from cltheory_service.records import Token

if TYPE_CHECKING:
    from cltheory_service.runtime.places import Tokens

app = typer.Typer(
    no_args_is_help=True, help="Make and revoke API tokens, on the service's machine."
)

Name = Annotated[str, typer.Argument(help="The token's name.")]


@app.command()
def create(
    name: Name,
    user: Annotated[str | None, typer.Option(help="The token's owner. Default: NAME.")] = None,
    admin: Annotated[
        bool, typer.Option("--admin", help="Let the token change anybody's sweeps.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Create and print a token. Once any token exists, the service requires one from everybody."""
    with _tokens() as tokens:
        secret = tokens.create(name, user or name, admin=admin)
    emit(
        {"name": name, "user": user or name, "admin": admin, "token": secret},
        as_json,
        lambda _: print(secret),
    )
    print("Keep it now: only its hash is stored. Clients read CLTHEORY_TOKEN.", file=sys.stderr)


@app.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens by name, revoked ones too."""
    with _tokens() as tokens:
        emit(tokens.listed(), as_json, _print_tokens)


@app.command()
def revoke(name: Name, as_json: AsJson = False) -> None:
    """Revoke a token at once, and sign out the browsers that used it. Its sweeps keep running."""
    with _tokens() as tokens:
        emit(tokens.revoke(name), as_json, lambda one: _print_tokens([one]))


@contextlib.contextmanager
def _tokens() -> Iterator[Tokens]:
    """The store is imported only from here on, because the other commands must start quickly."""
    with guarded(interruption_is_success=False, needs_unix=True):
        from cltheory_service.runtime.places import open_tokens
        from cltheory_service.settings import read_settings

        with open_tokens(read_settings()) as tokens:
            yield tokens


def _print_tokens(listed: Sequence[Token]) -> None:
    rows = (
        (
            t.name,
            t.user,
            "admin" * t.admin,
            *(d and f"{d:%Y-%m-%d}" for d in (t.created_at, t.revoked_at)),
        )
        for t in listed
    )
    print_table(("name", "user", "role", "made", "revoked"), rows)
