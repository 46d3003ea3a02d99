import torch
from torch import Tensor

from cltheory_core.augmentations.base import Augmentation, Strength, per_row
from cltheory_core.data.base import DataInfo, Moments
from cltheory_core.part import register
from cltheory_core.streams import normal


@register
class Redraw(Augmentation):
    """Applies the Gaussian channel within one component of a Gaussian mixture.

    At strength 1 the view is a new sample of that component. Each view draws its component from the
    posterior given the sample, so views have the same distribution as the data. If the components
    do not overlap, it is always the sample's own component.
    """

    name = "redraw"

    def needs(self, data: DataInfo) -> str | None:
        return None if data.family == "mixture" else "gaussian_mixture samples"

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return normal(generator, shape[0], shape[1] + 1)

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        if moments.components is None:
            raise ValueError("redraw needs a mixture")
        centres, sd, _ = moments.components
        posterior = ((x @ centres.T - centres.square().sum(dim=1) / 2) / sd**2).softmax(dim=1)
        chosen = (posterior.cumsum(dim=1)[:, :-1] < torch.special.ndtr(draws[:, :1])).sum(dim=1)
        kept = torch.lerp(centres[chosen], x, per_row((1 - strength) ** 0.5, x))
        return kept.addcmul_(draws[:, 1:] * per_row(strength**0.5, x), sd)
