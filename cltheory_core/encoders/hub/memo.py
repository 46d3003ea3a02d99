"""Asking once for what each cell of a grid needs."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cltheory_core.problems import InvalidInput, Problem

_SECONDS_OF_A_REFUSAL = 20
Answer = TypeVar("Answer")


class Memo(Generic[Answer]):
    """Keeps a function's answers for good, and its refusals for a moment.

    Otherwise a hub that hangs would cost one time-out for each cell.
    """

    def __init__(self, function: Callable[..., Answer]) -> None:
        self._answer = functools.lru_cache(maxsize=256)(function)
        self._refusals: dict[Hashable, tuple[float, tuple[Problem, ...]]] = {}

    def __call__(self, *arguments: Hashable) -> Answer:
        until, problems = self._refusals.get(arguments, (0.0, ()))
        if problems and time.monotonic() < until:
            raise InvalidInput(*problems)
        try:
            return self._answer(*arguments)
        except InvalidInput as error:
            now = time.monotonic()
            recent = {key: kept for key, kept in self._refusals.items() if now < kept[0]}
            self._refusals = recent | {arguments: (now + _SECONDS_OF_A_REFUSAL, error.problems)}
            raise

    def forget(self) -> None:
        self._answer.cache_clear()
        self._refusals = {}
