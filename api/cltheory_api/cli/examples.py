"""`cltheory example`: the specs that come with the package. It needs no service."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cltheory_api.cli.exits import guarded
from cltheory_api.cli.output import say
from cltheory_api.example_specs import examples, first_comment
from cltheory_core.problems import refusal, suggest

app = typer.Typer()


@app.command()
def example(
    name: Annotated[
        str | None, typer.Argument(help="The example's name. Omit it to list the examples.")
    ] = None,
) -> None:
    """Print an example spec, as in `cltheory example quickstart > quickstart.yaml`."""
    with guarded(interruption_is_success=False):
        known = examples()
        if name is None:
            width = max(map(len, known))
            for stem, file in known.items():
                say(f"{stem:{width}}  {first_comment(file)}")
        elif (stem := name.removesuffix(".yaml")) in known:
            sys.stdout.buffer.write(known[stem].read_bytes())
        else:
            fix = example_hint(Path(name)) or suggest(stem, known, "`cltheory example`")
            raise refusal("example", f"{name!r} is unknown", fix)


def example_hint(missing: Path) -> str | None:
    """How to get a spec that is not there, if it is named like an example."""
    if (name := missing.stem) not in examples():
        return None
    return f"to get the example of that name: cltheory example {name} > {name}.yaml"
