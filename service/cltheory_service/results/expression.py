"""Arithmetic on names, as a query or a spec writes it. It is parsed, and never run as Python."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from cltheory_core.metrics import ANY_NUMBER, Range
from cltheory_core.problems import refusal, suggest

NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_NAME = r"[^\W\d][\w.]*(?::[\w.]+)*"
_TOKEN = re.compile(rf"{NUMBER}|{_NAME}|`[^`]+`|\*\*|\S")
LONGEST, _DEEPEST = 300, 20
_FUNCTIONS: dict[str, np.ufunc] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
}
_OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "**": np.power,
}


@dataclass(frozen=True)
class Expression:
    """A number, a name, or a function of other expressions."""

    head: float | str | np.ufunc
    arguments: tuple[Expression, ...] = ()

    @property
    def names(self) -> list[str]:
        own = [self.head] if isinstance(self.head, str) else []
        return [*dict.fromkeys([*own, *(n for one in self.arguments for n in one.names)])]

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Of numbers or of arrays. It is NaN where any step of it is not a finite number."""
        if not isinstance(self.head, np.ufunc):
            return np.asarray(values[self.head] if isinstance(self.head, str) else self.head, float)
        with np.errstate(all="ignore"):
            result = self.head(*(one(values) for one in self.arguments))
        return np.where(np.isfinite(result), result, np.nan)

    def range(self, ranges: Mapping[str, Range]) -> Range:
        """It holds every value. On each side of 0, a function is monotone in each argument."""
        if not isinstance(self.head, np.ufunc):
            return ranges[self.head] if isinstance(self.head, str) else (self.head, self.head)
        corners = itertools.product(*(_ends(one.range(ranges)) for one in self.arguments))
        with np.errstate(all="ignore"):
            found = [v for corner in corners if not math.isnan(v := float(self.head(*corner)))]
        return (min(found) + 0, max(found) + 0) if found else ANY_NUMBER

    def degree(self) -> float | None:
        """Its power, if it is a constant times a power of its one name."""
        if not self.names or isinstance(self.head, str):
            return len(self.names)
        first, *others = (one.degree() for one in self.arguments)
        if first is None or None in others:
            return None
        if self.head in (np.multiply, np.divide):
            return first + (others[0] or 0) * (1 if self.head is np.multiply else -1)
        if self.head is np.power and not self.arguments[1].names:
            return first * float(self.arguments[1]({}))
        return first / 2 if self.head is np.sqrt else None

    def renamed(self, rename: Callable[[str], str]) -> Expression:
        head = rename(self.head) if isinstance(self.head, str) else self.head
        return Expression(head, tuple(one.renamed(rename) for one in self.arguments))


def _ends(span: Range) -> Iterator[float]:
    low, high = span
    yield from (low or 0.0, high or (-0.0 if low else 0.0))
    yield from (-0.0, 0.0) if low < 0 < high else ()


def parse_expression(text: str, field: str) -> Expression:
    """Raises `InvalidInput`."""
    if len(text) > LONGEST:
        raise refusal(field, f"has {len(text):,} characters", f"use at most {LONGEST}")
    return _Parser(text, field).whole()


class _Parser:
    """By recursive descent, with Python's precedence. `^` is a power too."""

    def __init__(self, text: str, field: str) -> None:
        self._text, self._field, self._depth = text, field, 0
        self._tokens = ["", *reversed(_TOKEN.findall(text))]

    def whole(self) -> Expression:
        found = self._sum()
        if self._tokens[-1]:
            self._fail(
                "an operator", "in a URL write + as %2B, and quote an odd name in `backticks`"
            )
        return found

    def _sum(self) -> Expression:
        return self._chain(("+", "-"), lambda: self._chain(("*", "/"), self._signed))

    def _chain(self, operators: tuple[str, ...], operand: Callable[[], Expression]) -> Expression:
        left = operand()
        while self._tokens[-1] in operators:
            left = Expression(_OPERATORS[self._tokens.pop()], (left, operand()))
        return left

    def _signed(self) -> Expression:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise refusal(self._field, f"is nested more than {_DEEPEST} deep", "simplify it")
        if self._take("-"):
            found = Expression(np.negative, (self._signed(),))
        else:
            found = self._atom()
            if self._take("^") or self._take("**"):
                found = Expression(np.power, (found, self._signed()))
        self._depth -= 1
        return found

    def _atom(self) -> Expression:
        if self._take("("):
            found = self._sum()
            self._expect(")")
            return found
        if not re.fullmatch(f"{NUMBER}|{_NAME}|`.+`", self._tokens[-1]):
            self._fail("a number or a name", "use + - * / ^, brackets and functions such as log")
        if re.fullmatch(NUMBER, token := self._tokens.pop()):
            return Expression(float(token))
        return self._call(token) if self._take("(") else Expression(token.strip("`"))

    def _call(self, name: str) -> Expression:
        if name not in _FUNCTIONS:
            raise refusal(self._field, f"{name!r} is no function", suggest(name, _FUNCTIONS))
        arguments = [self._sum()]
        if _FUNCTIONS[name].nin == 2:
            self._expect(",")
            arguments.append(self._sum())
        self._expect(")")
        return Expression(_FUNCTIONS[name], tuple(arguments))

    def _take(self, token: str) -> bool:
        return self._tokens[-1] == token and bool(self._tokens.pop())

    def _expect(self, token: str) -> None:
        if not self._take(token):
            self._fail(repr(token), "check its brackets; min and max take two arguments")

    def _fail(self, wanted: str, fix: str) -> NoReturn:
        place = f"before {self._tokens[-1]!r}" if self._tokens[-1] else "at its end"
        raise refusal(self._field, f"{self._text!r} lacks {wanted} {place}", fix)
