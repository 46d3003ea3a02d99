"""How a file is refused."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from cltheory_core.problems import InvalidInput, Problem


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
    return ", ".join(names[:most]) + rest
