"""An analyser's figures as plain numbers, so that a worker draws nothing."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Chart(BaseModel):
    """One curve of one network, and the curve that theory expects at the same x."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    title: str
    x_label: str
    y_label: str
    style: Literal["points", "line", "histogram"]
    x: list[float]
    y: list[float]
    expected: list[float] | None = None
    expected_label: str = ""
    logarithmic: bool = False
    """Whether both axes are."""
    step: int = 0
