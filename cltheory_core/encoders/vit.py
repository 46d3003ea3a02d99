"""torchvision's Vision Transformer: Dosovitskiy et al., arXiv 2010.11929."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.part import register
from cltheory_core.problems import Problem
from cltheory_core.training_options import Training

_PATCHES_A_SIDE, _LARGEST_USUAL_PATCH = 8, 16


class _ClassToken(nn.Module):
    """The class token's output. Unlike torchvision's own, this takes images of any size."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.patches, self.token, self.encoder = vit.conv_proj, vit.class_token, vit.encoder
        self._side = vit.image_size // vit.patch_size

    def forward(self, x: Tensor) -> Tensor:
        patches, known = self.patches(x), self.encoder.pos_embedding
        grid = known[0, 1:].T.unflatten(1, (self._side, self._side))
        down, across = (self._resampling(size, x.device) for size in patches.shape[2:])
        placed = (patches + down.T @ grid @ across).flatten(2).mT
        tokens = torch.cat([(self.token + known[:, :1]).expand(len(x), -1, -1), placed], dim=1)
        # The fused kernels have no second derivative, and on a card vary from run to run.
        with sdpa_kernel(SDPBackend.MATH):
            features: Tensor = self.encoder.ln(self.encoder.layers(tokens)[:, 0])
        return features

    def _resampling(self, size: int, device: torch.device) -> Tensor:
        """As a matrix, because on a card the gradient of `interpolate` varies from run to run."""
        identity = torch.eye(self._side, device=device)[None]
        matrix: Tensor = functional.interpolate(identity, size, mode="linear")[0]
        return matrix


@register
class Vit(Encoder):
    """torchvision's Vision Transformer, untrained and without dropout. The class token's output
    is the features.

    The projector has one hidden GELU layer, four times as wide. The defaults are half of ViT-Tiny's
    depth. On smaller images, the position embeddings are interpolated.
    """

    name = "vit"
    may_have_batch_norm = False

    width: int = Field(192, ge=1, le=8192)
    """Size of a token. Each block's MLP is four times as wide."""
    depth: int = Field(6, ge=1, le=64)
    """Number of blocks."""
    heads: int = Field(3, ge=1, le=128)
    """Number of attention heads. It must divide the width."""
    patch: int | None = Field(None, ge=1, le=256)
    """A patch's side, in pixels. The default is the largest size that divides both of the image's
    sides, and is at most 16 and at most an eighth of the shorter side."""

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        from torchvision.models import VisionTransformer  # Slow to import, and needed only here.

        patch, hidden = self.patch_of(shape), self.widest_embedding(shape)
        vit = VisionTransformer(max(shape[1:]), patch, self.depth, self.heads, self.width, hidden)
        vit.conv_proj = nn.Conv2d(shape[0], self.width, patch, patch)
        projector = nn.Sequential(nn.Linear(self.width, hidden), nn.GELU(), nn.Linear(hidden, d))
        return Network(_ClassToken(vit), projector)

    def patch_of(self, shape: tuple[int, ...]) -> int:
        most = max(1, min(min(shape[1:]) // _PATCHES_A_SIDE, _LARGEST_USUAL_PATCH))
        sides = (side for side in range(most, 0, -1) if shape[1] % side == shape[2] % side == 0)
        return self.patch or next(sides)

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return 4 * self.width

    def needs(self, data: DataInfo) -> str | None:
        return None if data.is_image else "images"

    def conflicts(self, training: Training, data: DataInfo) -> list[Problem]:
        if self.width % self.heads:
            cause = f"{self.heads} does not divide the width, {self.width}"
            return [Problem("vit.heads", cause, "use a number that does")]
        if data.is_image and any(side % self.patch_of(data.shape) for side in data.shape[1:]):
            cause = f"{self.patch} does not divide the images' sides, {data.shape[1:]}"
            return [Problem("vit.patch", cause, "use a number that does, or leave it out")]
        return []

    def least_side(self, shape: tuple[int, ...]) -> int:
        return self.patch_of(shape)

    def packable(self, device_type: str) -> bool:
        return False  # Like a ResNet, it is large enough alone.
