import itertools
from contextlib import nullcontext
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.part import register


class _PooledEnergy(nn.Module):
    def forward(self, responses: Tensor) -> Tensor:
        return responses.square().mean(dim=(2, 3))


class SpectralEnergy(nn.Module):
    """The mean square of a circular convolution, by Parseval: tens of times faster than making it.

    It stays in float32 at any precision, because its terms cancel.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        # rfft2 gives one column of each pair k and -k. Columns 0 and width / 2 hold both.
        copies = torch.where(2 * torch.arange(width // 2 + 1, device=x.device) % width == 0, 1, 2)
        images = _cross_spectra(torch.fft.rfft2(x, norm="forward"))
        filters = _cross_spectra(torch.fft.rfft2(self.convolution.weight, (height, width))) * copies
        with torch.autocast(x.device.type, enabled=False) if not x.is_meta else nullcontext():
            return images.flatten(1) @ filters.flatten(1).T

    def written_out(self) -> nn.Module:
        """The same function of the same weights, by making the convolution."""
        overlap = self.convolution.kernel_size[0] - 1
        wrap = nn.CircularPad2d((0, overlap, 0, overlap))
        return nn.Sequential(wrap, self.convolution, _PooledEnergy())


def _cross_spectra(waves: Tensor) -> Tensor:
    """Real coordinates of F F* at each frequency, in which the inner product is the matrices'."""
    channels = waves.unbind(1)
    parts = [one.real.square() + one.imag.square() for one in channels]
    for first, second in itertools.combinations(channels, 2):
        cross = 2**0.5 * first * second.conj()
        parts += [cross.real, cross.imag]
    return torch.stack(parts, dim=1)


@register
class OneLayerCnn(Encoder):
    """One convolution without bias, a square or a ReLU, and the mean over the image.

    The projector is linear. With the square and circular padding, each feature is a weighted sum of
    the image's Fourier powers, and is computed that way.
    """

    name = "one_layer_cnn"
    may_have_batch_norm = False

    filters: int = Field(32, ge=1, le=4096)
    """Number of filters, and so of features."""
    size: int = Field(7, ge=2, le=64)
    """A filter's side, in pixels."""
    activation: Literal["square", "relu"] = "square"
    """The nonlinearity after the convolution."""
    padding: Literal["circular", "none"] = "circular"
    """With `circular` a filter wraps round the image. With `none` the filter stays inside the
    image."""

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        convolution = nn.Conv2d(shape[0], self.filters, self.size, bias=False)
        head = nn.Linear(self.filters, d, bias=False)
        if self._by_parseval:
            return Network(SpectralEnergy(convolution), head)
        backbone = nn.Sequential(convolution)
        if self.padding == "circular":
            backbone.insert(0, nn.CircularPad2d((0, self.size - 1, 0, self.size - 1)))
        if self.activation == "square":
            backbone.append(_PooledEnergy())
        else:
            backbone.append(nn.ReLU()).append(nn.AdaptiveAvgPool2d(1)).append(nn.Flatten())
        return Network(backbone, head)

    @property
    def _by_parseval(self) -> bool:
        return (self.activation, self.padding) == ("square", "circular")

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return self.filters

    def needs(self, data: DataInfo) -> str | None:
        fits = data.is_image and min(data.shape[1:]) >= self.size
        return None if fits else f"images of at least {self.size} pixels a side"

    def packable(self, device_type: str) -> bool:
        return device_type != "cpu"  # Grouped convolutions gain nothing there.
