from pydantic import Field
from torch import Tensor

from cltheory_core.augmentations.base import ImageAugmentation, Strength, per_image, per_row
from cltheory_core.data.base import Moments
from cltheory_core.part import register


@register
class LinearJitter(ImageAugmentation):
    """One random gain about the data's mean, and one random offset, for each image. No clipping.

    The offset changes only the zero frequency. The gain scales every frequency alike.
    """

    name = "linear_jitter"
    uniforms = (2,)

    gain: float = Field(0.4, ge=0, le=1)
    """At strength 1, the gain is uniform within this of 1."""
    offset: float = Field(0.4, ge=0, le=10)
    """At strength 1, the offset is uniform within this of 0. White is 1 and black is 0."""

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        amounts = per_row(strength, draws) * (2 * draws - 1)
        for_gain, for_offset = map(per_image, amounts.T.contiguous())
        return x + self.gain * for_gain * (x - moments.mean) + self.offset * for_offset
