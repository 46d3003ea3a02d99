import itertools

from pydantic import Field
from torch import nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.part import register
from cltheory_core.precision import channels_last


@register
class Cnn(Encoder):
    """Three 3x3 convolutions of stride 2, each with BatchNorm and ReLU, averaged over the image.

    The projector has one hidden ReLU layer, twice as wide as the features.
    """

    name = "cnn"

    width: int = Field(32, ge=1, le=1024)
    """Channels of the first convolution. Each later one doubles them, to 4 x width features."""

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        features, hidden = 4 * self.width, self.widest_embedding(shape)
        backbone = nn.Sequential()
        for inputs, outputs in itertools.pairwise([shape[0], self.width, 2 * self.width, features]):
            backbone.append(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False))
            backbone.append(nn.BatchNorm2d(outputs)).append(nn.ReLU())
        backbone.append(nn.AdaptiveAvgPool2d(1)).append(nn.Flatten())
        backbone.register_forward_pre_hook(channels_last)
        projector = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, d))
        return Network(backbone, projector)

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return 8 * self.width

    def needs(self, data: DataInfo) -> str | None:
        return None if data.is_image else "images"

    def least_side(self, shape: tuple[int, ...]) -> int:
        return 1

    def packable(self, device_type: str) -> bool:
        # Grouped convolutions gain nothing on a CPU. Of a lone channel, vmap makes a strided view,
        # and cuDNN's BatchNorm takes only contiguous inputs.
        return device_type != "cpu" and self.width > 1
