"""What a user can say about a file. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cltheory_core.problems import InvalidInput, Problem, rejected_value, suggest

REPEATABLE = ("drop", "categorical")


class ReadingOptions(BaseModel):
    """Each is needed only where the file leaves a doubt, and the refusal then names it."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    target: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    """The column of a table to predict. Left out: a table of numbers is unlabelled."""
    task: Literal["classification", "regression"] | None = None
    """Whether the target, or an .npz's `y_train`, holds classes or numbers."""
    drop: tuple[str, ...] = ()
    """Columns or arrays to leave out."""
    categorical: tuple[str, ...] = ()
    """Columns whose values are categories, whatever they look like."""
    header: bool | None = None
    """Whether a CSV file's first row names its columns."""
    index: bool | None = None
    """Whether a table's first column only names its rows. With false, no column is taken so."""
    delimiter: Literal["comma", "semicolon", "tab", "pipe", "space"] | None = None
    """Between a CSV file's cells."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of a table's numbers."""
    image_size: int | None = Field(None, ge=2, le=4096)
    """Scale each image's shorter side to this many pixels, and cut out the central square."""
    held_out: str | None = Field(None, min_length=1)
    """The folder of held-out images, beside `train`."""
    unlabelled: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    """The label that marks a sample without a class, or `none` if every label is a class."""
    image_shape: str | None = Field(None, pattern=r"^[1-9][0-9]{0,3}(x[1-9][0-9]{0,3}){1,2}$")
    """Take each row of numbers as an image of this shape, such as 28x28, 32x32x3 or 3x32x32."""
    x_train: str | None = None
    """The array of an .npz that holds the training samples."""
    x_test: str | None = None
    """The array of held-out samples."""
    y_train: str | None = None
    """The array of training labels."""
    y_test: str | None = None
    """The array of held-out labels."""
    x2_train: str | None = None
    """Of paired data: the array with each training sample's partner."""
    x2_test: str | None = None
    """The array with each held-out sample's partner."""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> ReadingOptions:
        """Raises `InvalidInput`. One column need not come in a list."""
        lists = {n: [v] for n in REPEATABLE if isinstance(v := given.get(n), str)}
        if isinstance(sides := given.get("image_shape"), tuple):
            given = {**given, "image_shape": "x".join(map(str, sides))}
        try:
            return cls.model_validate({n: v for n, v in given.items() if v is not None} | lists)
        except ValidationError as error:
            problems = (
                rejected_value(name, detail)
                if (name := str(detail["loc"][0])) in cls.model_fields
                else Problem(
                    name, "unknown", suggest(name, cls.model_fields, "`cltheory upload --help`")
                )
                for detail in error.errors()
            )
            raise InvalidInput(*problems) from None

    def allow_only(self, what: str, *options: str) -> None:
        """An option that would have no effect must not be passed over in silence."""
        given = self.model_dump(exclude_defaults=True)
        if idle := [name for name in given if name not in options]:
            raise InvalidInput(
                *(Problem(n, f"does not apply to {what}", "remove it") for n in idle)
            )


NO_OPTIONS = ReadingOptions()
