"""What is wrong with an input or a file: where, why, and what to do about it."""

import contextlib
import difflib
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pydantic_core import ErrorDetails

CATALOG = "`cltheory catalog`"
_MOST_SUGGESTED, _MOST_LISTED, _LONGEST_NAME = 5, 12, 80
_LONGEST_PART = 600
_QUOTED = re.compile(r"""(?<!\w)(['"])[^/].*?\1(?!\w)""")
"""A path from the root is left whole."""


@dataclass(frozen=True)
class Problem:
    """One fault in one field."""

    field: str
    cause: str
    fix: str

    def __post_init__(self) -> None:
        """A user's text may be of any length."""
        for name, text in vars(self).items():
            quoting = _QUOTED.sub(
                lambda quoted: shortened(quoted[0]), shortened(text, _LONGEST_PART)
            )
            object.__setattr__(self, name, quoting)

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}; {self.fix}"


class InvalidInput(ValueError):
    """The `ValueError` for a configuration, file or query that cannot be used.

    Its message has a line for each problem.

    Attributes:
        problems: Every problem that was found, as a tuple. Each has a `field` (where it is), a
            `cause` (what is wrong) and a `fix` (what to do).

    Example:
        >>> from cltheory import InvalidInput, configure
        >>> try:
        ...     configure({"temprature": 0.5})
        ... except InvalidInput as error:
        ...     print(error.problems[0].field, "/", error.problems[0].fix)
        temprature / did you mean temperature?
    """

    def __init__(self, *problems: Problem) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(*self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def suggest(name: str, known: Iterable[str], listed_by: str | None = None) -> str:
    """The fix for an unknown name: those that it misspells or abbreviates, else the choices."""
    others = sorted({*known} - {name})
    if likely := near_misses(name, others):
        return f"did you mean {' or '.join(map(shortened, likely[:_MOST_SUGGESTED]))}?"
    return list_choices(others, listed_by)


def near_misses(name: str, others: Sequence[str]) -> list[str]:
    lower = name.lower()
    slips = {one: n for one in others if (n := _slips(lower, one.lower())) is not None}
    fewest = min(slips.values(), default=None)
    fragment = re.compile(rf"(^|[._-]){re.escape(lower)}" + ("" if name[2:] else "$"))
    return [one for one, n in slips.items() if n == fewest] or sorted(
        (one for one in others if name[1:] and fragment.search(one.lower())), key=len
    )


def list_choices(known: Sequence[str], listed_by: str | None = None) -> str:
    """All of a few names. Of many, the place that lists them, or with no such place the first."""
    if listed_by and len(known) > _MOST_LISTED:
        return f"see {listed_by} for the choices"
    return f"use one of {some(known, _MOST_LISTED)}" if known else "remove it"


def _slips(typed: str, meant: str) -> int | None:
    """How many letters are wrong, missing, extra or out of place. None if too many for a typo."""
    if typed.rpartition(".")[0] == meant.rpartition(".")[0]:  # Sharing an owner is no likeness.
        typed, meant = typed.rpartition(".")[2], meant.rpartition(".")[2]
    typed, meant = (re.sub(r"[\s.-]", "_", one) for one in (typed, meant))
    longest = max(len(typed), len(meant))
    allowed = (longest >= (3 if typed[:1] == meant[:1] else 4)) + (longest >= 8)
    if abs(len(typed) - len(meant)) > allowed:
        return None
    blocks = difflib.SequenceMatcher(None, typed, meant).get_matching_blocks()
    slips = longest - sum(block.size for block in blocks)
    return slips if slips <= allowed else None


def rejected_value(field: str, error: ErrorDetails) -> Problem:
    """One of pydantic's errors as a cause and a fix."""
    if error["type"] == "missing":
        return Problem(field, "is missing", "add it")
    wanted = error["msg"].removeprefix("Value error, ").split(", unable to")[0]
    if error["type"] in ("model_type", "dict_type"):
        wanted = "use a mapping of names to values"
    for opening, advice in (("Input should be ", "make it "), ("String should ", "make it ")):
        wanted = wanted.replace(opening, advice)
    return Problem(field, f"{reprlib.repr(error['input'])} is not allowed", wanted)


def refusal(field: str, cause: str, fix: str) -> InvalidInput:
    return InvalidInput(Problem(field, cause, fix))


def check_size(verb: str, size: int, limit: int | None, fix: str, field: str = "file") -> None:
    if limit is not None and size > limit:
        raise refusal(field, f"{verb} {size:,} bytes, over the limit of {limit:,}", fix)


@contextlib.contextmanager
def unreadable(field: str, cause: str, fix: str) -> Iterator[None]:
    """A damaged file makes the library that reads it raise almost anything."""
    try:
        yield
    except (InvalidInput, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise refusal(field, f"{cause} ({error})", fix) from error


def some(names: Sequence[str], most: int = 5) -> str:
    """A list that fits in a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(shortened(name) for name in names[:most]) + rest


def shortened(text: str, most: int = _LONGEST_NAME) -> str:
    """With its middle left out, if it is too long for a message."""
    return text if len(text) <= most else f"{text[: most // 2]}...{text[3 - most // 2 :]}"
