"""The templates' environment. Everything that a template inserts is escaped."""

import base64
import functools
import json
from importlib.metadata import version
from typing import Any

import jinja2

from cltheory_service.claims.overview import by_claim
from cltheory_service.records import LOCAL_USER
from cltheory_service.results.labels import describe, duration, printable, spelt, trial_name
from cltheory_service.scaling.rows import exponent_rows, figure, ranking_table, value_spans

_SYMBOLS = {
    "eta2": "\N{GREEK SMALL LETTER ETA}\N{SUBSCRIPT TWO}",
    "^2": "\N{SUPERSCRIPT TWO}",
    "u.v": "u\N{MIDDLE DOT}v",
    "|E u|": "|E\N{NO-BREAK SPACE}u|",
    "N^-1/2": "1/\N{SQUARE ROOT}N",
    "(2d)^-1/2": "1/\N{SQUARE ROOT}(2d)",
}
_SPELLINGS = {"gupa": "GUPA", "infonce": "InfoNCE", "vje": "VJE"}


def embedded(svg: bytes) -> str:
    """As an address, for a page that loads nothing."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _maths(text: str) -> str:
    """The catalog's plain-text formulas, in the symbols of a page."""
    for plain, symbol in _SYMBOLS.items():
        text = text.replace(plain, symbol)
    return text


def _heading(name: str) -> str:
    words = " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
    return words[0].upper() + words[1:]


def render(template: str, **context: Any) -> str:
    return environment_of().get_template(template).render(live=False, **context)


@functools.cache
def environment_of(*packages: str) -> jinja2.Environment:
    """With the templates of these packages, and the reports' own."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*map(jinja2.PackageLoader, (*packages, __package__))]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": lambda value: "" if value is None else f"{value:z.3g}",
        "words": lambda name: name.replace("_", " "),
        "heading": _heading,
        "time": lambda time: f"{time:%Y-%m-%d %H:%M} UTC",
        "figure": figure,
        "printable": printable,
        "spelt": spelt,
        "maths": _maths,
        "duration": duration,
        "indented": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    }
    helpers = (by_claim, describe, exponent_rows, ranking_table, trial_name, value_spans)
    environment.globals |= {helper.__name__: helper for helper in helpers}
    environment.globals |= {"LOCAL_USER": LOCAL_USER, "version": version("cltheory")}
    return environment
