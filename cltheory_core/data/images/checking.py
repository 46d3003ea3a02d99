"""Reading every image once, in threads, and naming those that cannot be read."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TypeAlias, TypeVar

from cltheory_core.data.folder import Frame
from cltheory_core.data.images.decoding import Header, common_frame, read_header
from cltheory_core.problems import InvalidInput, Problem, refusal, unreadable

Found = TypeVar("Found")
Opener: TypeAlias = Callable[[str], IO[bytes]]
Progress: TypeAlias = Callable[[str, int, int], None]
"""Is told the stage, the files done in it and their number. It may raise, to end the work."""

_MOST_NAMED, _AT_A_TIME, _MOST_THREADS = 20, 256, 8


def unwatched(stage: str, done: int, total: int) -> None:
    """The `Progress` of work that nobody follows."""


def for_each(
    read: Callable[[str], Found], files: Sequence[str], stage: str, progress: Progress
) -> Iterator[Found]:
    """In order. After a fault it yields no more, but goes on, so as to name several at once."""

    def attempt(name: str) -> Found | InvalidInput:
        try:
            with unreadable(name, "cannot be read", "replace or remove it"):
                return read(name)
        except InvalidInput as error:
            return error
        except OSError as error:
            cause = f"cannot be opened ({error.strerror})"
            return refusal(name, cause, "make it readable, or remove it")

    problems: list[Problem] = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS), "images") as threads:
        for start in range(0, len(files), _AT_A_TIME):
            progress(stage, start, len(files))
            for found in threads.map(attempt, files[start : start + _AT_A_TIME]):
                if isinstance(found, InvalidInput):
                    problems += found.problems
                elif not problems:
                    yield found
            if len(problems) >= _MOST_NAMED:
                break
    if problems:
        raise InvalidInput(*problems[:_MOST_NAMED])
    progress(stage, len(files), len(files))


def choose_frame(
    files: Sequence[str],
    opener: Opener,
    side: int | None,
    progress: Progress,
    max_bytes: int | None = None,
) -> tuple[Frame, list[str]]:
    def measure(name: str) -> Header:
        with opener(name) as file:
            return read_header(name, file, max_bytes)

    return common_frame(Counter(for_each(measure, files, "measuring", progress)), side)
