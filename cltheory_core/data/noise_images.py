"""Laws of images that show nothing, but share some statistics with photographs."""

from __future__ import annotations

from typing import Self

import torch
from pydantic import Field, field_validator

from cltheory_core.data.base import DataInfo, Moments
from cltheory_core.data.synthetic import LawDataset


class NoiseImages(LawDataset):
    """Stationary images on a torus: what leaves one edge comes back at the other."""

    side: int = Field(32, ge=4, le=1024)
    """Height and width, in pixels."""
    channels: int = 3
    """1 for grey images, or 3 for colour."""

    @field_validator("channels")
    @classmethod
    def _grey_or_colour(cls, channels: int) -> int:
        if channels not in (1, 3):
            raise ValueError("use 1 or 3")
        return channels

    @property
    def info(self) -> DataInfo:
        return DataInfo(shape=(self.channels, self.side, self.side))

    @property
    def standardises_inputs(self) -> bool:
        return True

    def in_grey(self) -> Self:
        return self.model_copy(update={"channels": 1})

    def shaped_like(self, shape: tuple[int, ...]) -> Self:
        if len(shape) != 3 or shape[0] not in (1, 3):
            return self
        return self.model_copy(update={"channels": shape[0], "side": shape[1]})

    def _about_half(self, sd: float) -> Moments:
        ones = torch.ones(self.channels, 1, 1)
        return Moments(ones / 2, sd * ones)
