"""Words on what to run next, with the same in a form that `settle` can act on."""

from typing import Any, Self

from cltheory_service.claims.schemas import Remedy


class Advice(str):
    remedy: Remedy

    def __new__(cls, words: str, **remedy: Any) -> Self:
        advice = super().__new__(cls, words)
        advice.remedy = Remedy(**remedy)
        return advice


def remedy_in(words: str | None) -> Remedy | None:
    return words.remedy if isinstance(words, Advice) else None
