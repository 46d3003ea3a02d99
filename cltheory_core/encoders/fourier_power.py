import torch
from torch import Tensor, nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.part import register
from cltheory_core.theory.gupa import distinct_frequencies, on_colour_axes


class Powers(nn.Module):
    """|DFT|^2 on each colour axis, with k and -k as one feature."""

    places: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        places = torch.tensor(distinct_frequencies(*shape[1:]))
        self.register_buffer("places", places, persistent=False)
        self.count = shape[0] * len(places)

    def forward(self, x: Tensor) -> Tensor:
        waves: Tensor = torch.fft.fft2(on_colour_axes(x), norm="ortho").flatten(2)
        return (waves.real.square() + waves.imag.square()).index_select(2, self.places).flatten(1)


@register
class FourierPower(Encoder):
    """Fixed features: the image's power at each frequency, on a grey and two colour axes.

    Only the projector trains. It is linear, after a BatchNorm that evens out the powers' scales.
    """

    name = "fourier_power"

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        powers = Powers(shape)
        even = nn.BatchNorm1d(powers.count, eps=1e-12, affine=False)
        return Network(powers, nn.Sequential(even, nn.Linear(powers.count, d, bias=False)))

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return shape[0] * len(distinct_frequencies(*shape[1:]))

    def needs(self, data: DataInfo) -> str | None:
        return None if data.is_image else "images"
