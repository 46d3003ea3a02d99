"""Reports and lists as HTML. Everything that a template inserts is escaped."""

from __future__ import annotations

import base64
import functools
import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import jinja2

from cltheory_service.claims.overview import overview
from cltheory_service.lab import Lab
from cltheory_service.labels import describe, duration, printable, short_names
from cltheory_service.scaling.rows import exponent_rows, ranking_table, value_spans
from cltheory_service.store.progress import progress_of
from cltheory_service.store.records import LOCAL_USER, Sweep

if TYPE_CHECKING:
    from cltheory_service.reports.pictures import Picture

REPORT_NAME = "report.html"
_SYMBOLS = {
    "eta2": "\N{GREEK SMALL LETTER ETA}\N{SUBSCRIPT TWO}",
    "^2": "\N{SUPERSCRIPT TWO}",
    "u.v": "u\N{MIDDLE DOT}v",
    "|E u|": "|E\N{NO-BREAK SPACE}u|",
    "N^-1/2": "1/\N{SQUARE ROOT}N",
    "(2d)^-1/2": "1/\N{SQUARE ROOT}(2d)",
}


def report_file(lab: Lab, sweep_id: str) -> bytes:
    """One file, which loads nothing and runs no script."""

    def embedded(picture: Picture) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(picture.draw("svg")).decode()

    report = lab.archive.reports.of(sweep_id)
    return _render("report.html", lab=lab, report=report, live=False, source=embedded).encode()


def report_page(lab: Lab, sweep_id: str) -> str:
    """For the service to serve, with progress that moves and figures that load as they are seen."""
    report = lab.archive.reports.of(sweep_id)

    def address(picture: Picture, file_format: str = "svg") -> str:
        place = f"/sweeps/{report.sweep.id}/figures/{report.progress.revision}"
        return f"{place}/{picture.key}.{file_format}"

    return _render("report.html", lab=lab, report=report, live=True, source=address)


def progress_fragment(lab: Lab, sweep_id: str) -> str:
    progress = progress_of(lab.db, sweep_id)
    return _render("progress.html", sweep=progress.sweep, progress=progress, live=True)


def sweeps_page(
    lab: Lab, listed: Sequence[Sweep], *, here: str, older: str | None, user: str | None
) -> str:
    rows = [(sweep, progress_of(lab.db, sweep.id)) for sweep in listed]
    return _render("sweeps.html", lab=lab, rows=rows, here=here, older=older, user=user, live=True)


def error_page(status: int, detail: str) -> str:
    return _render("error.html", status=status, detail=detail, live=True)


def sign_in_page(destination: str, refusal: str = "") -> str:
    return _render("sign-in.html", destination=destination, refusal=refusal, live=True)


def script() -> str:
    return _render("live.js")


def _maths(text: str) -> str:
    """The catalog's plain-text formulas, in the symbols of a page."""
    for plain, symbol in _SYMBOLS.items():
        text = text.replace(plain, symbol)
    return text


def _render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(**context)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": lambda value: "" if value is None else f"{value:z.3g}",
        "words": lambda name: name.replace("_", " "),
        "time": lambda time: f"{time:%Y-%m-%d %H:%M} UTC",
        "printable": printable,
        "maths": _maths,
        "duration": duration,
        "indented": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    }
    helpers = (describe, exponent_rows, overview, ranking_table, short_names, value_spans)
    environment.globals |= {helper.__name__: helper for helper in helpers}
    environment.globals |= {"LOCAL_USER": LOCAL_USER, "version": version("cltheory")}
    return environment
