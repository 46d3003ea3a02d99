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


def reworded(advice: str, words: str) -> str:
    """These words, with that advice's remedy if it has one."""
    return Advice(words, **dict(advice.remedy)) if isinstance(advice, Advice) else words
