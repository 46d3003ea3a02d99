"""What a reader is told beside the numbers. Logic reads a note's fields, and never its text."""

from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, model_validator

NoteKind: TypeAlias = Literal[
    "remark", "withheld", "withdrawn", "doubtful", "collapsed", "outside_theory"
]


class Note(BaseModel):
    """It is shown as its text. A plain string, such as a plug-in gives, is a remark."""

    model_config = ConfigDict(frozen=True)

    text: str
    kind: NoteKind = "remark"
    """A value is `withheld` if it could not be measured, and `withdrawn` if it proved wrong.
    A trial is `doubtful` if its training may have been wrong. It is then never copied."""
    analyser: str | None = None
    """The one that it comes from. None if it is about the training, or the trial as a whole."""
    metrics: tuple[str, ...] = ()
    """Those that it is about. Empty if it may be about any of its analyser's."""

    def __str__(self) -> str:
        return self.text

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given

    def within(self, place: str, analyser: str) -> Self:
        """As this analyser's, with `place` before its text."""
        return self.model_copy(update={"text": place + self.text, "analyser": analyser})

    def concerns(self, metric: str) -> bool:
        return metric in self.metrics or not self.metrics


def withheld(why: object, *metrics: str, words: str | None = None) -> Note:
    """These metrics have no value. `words` replaces their names and the verb: `all of X is`."""
    *others, last = metrics or [""]
    words = words or (f"{', '.join(others)} and {last} are" if others else f"{last} is")
    return Note(text=f"{words} withheld: {why}", kind="withheld", metrics=metrics)
