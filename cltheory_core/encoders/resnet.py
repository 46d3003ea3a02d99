"""torchvision's ResNets: He, Zhang, Ren and Sun, arXiv 1512.03385."""

from typing import Literal

from torch import nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.encoders.projector import batch_norm_mlp
from cltheory_core.part import register
from cltheory_core.precision import channels_last

_LARGEST_SMALL_IMAGE = 64
_PROJECTOR_WIDTH = 2048


class ResNet(Encoder):
    """Its name is that of torchvision's builder."""

    stem: Literal["auto", "small", "standard"] = "auto"
    """`standard` is a 7x7 convolution of stride 2 and a max-pool. `small` is a 3x3 convolution of
    stride 1 with no pooling, as is usual on CIFAR. `auto` is `small` up to 64 pixels a side."""

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        from torchvision.models import get_model  # Slow to import, and needed only here.

        backbone = get_model(self.name, weights=None, num_classes=1)
        features, backbone.fc = backbone.fc.in_features, nn.Identity()
        fits = max(shape[1:]) <= _LARGEST_SMALL_IMAGE
        small = fits if self.stem == "auto" else self.stem == "small"
        size, stride = (3, 1) if small else (7, 2)
        backbone.conv1 = nn.Conv2d(shape[0], 64, size, stride, padding=size // 2, bias=False)
        nn.init.kaiming_normal_(backbone.conv1.weight, mode="fan_out", nonlinearity="relu")
        if small:
            backbone.maxpool = nn.Identity()
        backbone.register_forward_pre_hook(channels_last)
        return Network(backbone, batch_norm_mlp(features, _PROJECTOR_WIDTH, d))

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return _PROJECTOR_WIDTH

    def needs(self, data: DataInfo) -> str | None:
        return None if data.is_image else "images"

    def least_side(self, shape: tuple[int, ...]) -> int:
        return 1

    def packable(self, device_type: str) -> bool:
        return False  # One of them fills a GPU.


@register
class ResNet18(ResNet):
    """torchvision's ResNet-18, untrained, with 512 features.

    The projector has one hidden layer of 2,048 units, with BatchNorm and ReLU.
    """

    name = "resnet18"


@register
class ResNet50(ResNet):
    """torchvision's ResNet-50, untrained, with 2,048 features.

    The projector has one hidden layer of 2,048 units, with BatchNorm and ReLU.
    """

    name = "resnet50"
