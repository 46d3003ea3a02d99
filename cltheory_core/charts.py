"""An analyser's figures as plain numbers, so that a worker draws nothing."""

from __future__ import annotations

import base64
import operator
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    from torch import Tensor


class Picture(BaseModel):
    """Pixels, a byte for each value."""

    model_config = ConfigDict(frozen=True)

    shape: tuple[int, int, int]
    """Height, width and channels."""
    base64: str

    @classmethod
    def of(cls, values: Tensor) -> Picture:
        """From values in [0, 1], of that shape."""
        pixels = (255 * values).round().byte().cpu().numpy()
        return cls(shape=pixels.shape, base64=base64.b64encode(pixels.tobytes()).decode())

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.base64)

    def chart(
        self, title: str, x: list[float] | None = None, y: list[float] | None = None, unit: str = ""
    ) -> Chart:
        """Given each column's x and each row's y, it is a map with axes and a scale of colours."""
        x, y = x or [], y or []
        return Chart(
            title=title, x_label=unit, y_label=unit, style="picture", x=x, y=y, picture=self
        )


class Chart(BaseModel):
    """One curve of one network, and the curve that theory expects at the same x."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    title: str
    x_label: str
    y_label: str
    style: Literal["points", "line", "marked", "histogram", "picture", "scatter"]
    x: list[float]
    y: list[float]
    expected: list[float] | None = None
    expected_label: str = ""
    logarithmic: bool = False
    """Whether both axes are."""
    step: int = 0
    floor: list[float] | None = Field(None, exclude_if=operator.not_)
    """The ground under `expected`, which is then drawn as water."""
    picture: Picture | None = Field(None, exclude_if=operator.not_)
    caption: str = Field("", exclude_if=operator.not_)
    of_data: bool = Field(False, exclude_if=operator.not_)
    """Whether it shows the data alone, and so has no control."""
    classes: list[int] | None = Field(None, exclude_if=operator.not_)
    """Of each point of a scatter."""
    peak: float | None = Field(None, exclude_if=operator.not_)
    """What a map's brightest value stands for, if it is in units of density."""
