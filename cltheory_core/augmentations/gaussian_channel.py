import re
from typing import Any, Self

import torch
from pydantic import PrivateAttr, field_validator
from torch import Tensor

from cltheory_core.augmentations.base import Augmentation, Strength, per_row
from cltheory_core.data.base import DataInfo, Dataset, Moments, Source
from cltheory_core.part import register
from cltheory_core.problems import Problem
from cltheory_core.streams import normal

_UNIFORM = "1"
NO_VIEWS = {
    "augmentation": "gaussian_channel",
    "augmentation_strength": 0,
    "gaussian_channel.scales": _UNIFORM,
    "anchor": "augmented",
}
"""What a trial without views has: the identity, for any analyser that asks for a view."""


@register
class GaussianChannel(Augmentation):
    """Mixes in Gaussian noise. The strength s is the noise's share of each feature's variance.

    view = mean + sqrt(1 - s) (x - mean) + sqrt(s) sd noise, so a view keeps the data's mean and
    variance. On images these are per channel, and a view may leave [0, 1]: put this augmentation
    last.
    """

    name = "gaussian_channel"

    scales: str = _UNIFORM
    """A strength for each coordinate or image channel, as a fraction of `augmentation_strength`:
    `0.19+0.51`, or `{value: [0.19, 0.51]}`. The last value applies to any further coordinates."""
    _scales: Tensor = PrivateAttr()

    @field_validator("scales", mode="before")
    @classmethod
    def _spelled_one_way(cls, written: Any) -> str:
        listed = isinstance(written, list | tuple)
        try:
            words = written if listed else re.findall(r"[^\s+,]+", str(written))
            scales = [float(str(word)) + 0 for word in words]
        except ValueError:
            scales = []
        if not scales or not all(0 <= scale <= 1 for scale in scales):
            raise ValueError("give numbers from 0 to 1, as in 0.19+0.51")
        while scales[1:] and scales[-1] == scales[-2]:
            scales.pop()
        return "+".join(repr(scale).removesuffix(".0") for scale in scales)

    def strengths(self, strength: float, count: int) -> list[float]:
        """Of each of `count` coordinates."""
        given = [strength * float(scale) for scale in self.scales.split("+")]
        return given + given[-1:] * (count - len(given))

    def conflicts(self, data: DataInfo) -> list[Problem]:
        if (given := self.scales.count("+") + 1) <= data.shape[0]:
            return []
        what = "channels" if data.is_image else "coordinates"
        cause = f"has {given} values, and the data only {data.shape[0]} {what}"
        return [Problem("gaussian_channel.scales", cause, "give at most one for each")]

    def bound_to(self, source: Source) -> Self:
        if self.scales == _UNIFORM:
            return self
        bound, sd = self.model_copy(), source.moments.sd
        bound._scales = torch.tensor(self.strengths(1, len(sd))).view(sd.shape).to(sd.device)
        return bound

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return normal(generator, *shape)

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        if self.scales == _UNIFORM:
            kept = torch.lerp(moments.mean, x, per_row((1 - strength) ** 0.5, x))
            return kept.addcmul_(draws * per_row(strength**0.5, x), moments.sd)
        strengths = per_row(strength, x) * self._scales
        kept = torch.lerp(moments.mean, x, (1 - strengths).sqrt())
        return kept.addcmul_(draws, moments.sd * strengths.sqrt())

    def eta2(self, dataset: Dataset, strength: float) -> float | None:
        return 1 - min(self.strengths(strength, 1)) if dataset.standard_gaussian else None

    def correlations(self, dataset: Dataset, strength: float) -> list[float] | None:
        if not dataset.standard_gaussian:
            return None
        return [1 - own for own in self.strengths(strength, dataset.info.shape[0])]
