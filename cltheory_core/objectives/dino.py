"""DINO: Caron et al., arXiv 2104.14294."""

from __future__ import annotations

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import LOSS, Batch, Cost, Directional, Learner
from cltheory_core.objectives.multi_crop import MultiCrop
from cltheory_core.objectives.siamese import MovingAverage, view_curves
from cltheory_core.part import register


def dino(student: Tensor, teacher: Tensor) -> Tensor:
    """The mean cross-entropy from each of the teacher's views to each other view of the student's.

    Both are logits of shape (views, N, K), and the teacher's views are the student's first ones.
    """
    entropies = -torch.einsum("tnk,snk->ts", teacher.softmax(-1), student.log_softmax(-1))
    pairs = len(teacher) * (len(student) - 1)
    return (entropies.sum() - entropies.diagonal().sum()) / (pairs * student.shape[1])


def _cosines(z: Tensor, prototypes: Tensor) -> Tensor:
    return normalize(z, dim=-1) @ normalize(prototypes, dim=-1).T


class _DinoLearner(Learner):
    teachers_prototypes: Tensor
    centre: Tensor

    def __init__(self, network: Network, d: int, options: Dino) -> None:
        super().__init__(network)
        self._options, self.teacher = options, MovingAverage(network, options.target_momentum)
        self.prototypes = nn.Parameter(torch.randn(options.prototypes, d) / d**0.5)
        self.register_buffer("teachers_prototypes", self.prototypes.detach().clone())
        self.register_buffer("centre", torch.zeros(options.prototypes))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        z, options = self.embed(batch), self._options
        targets = _cosines(self.teacher(batch), self.teachers_prototypes)
        loss = dino(
            _cosines(z, self.prototypes) / options.student_temperature,
            (targets - self.centre) / options.teacher_temperature,
        )
        if self.network.training:
            self.centre.copy_(targets.mean(dim=(0, 1)).lerp(self.centre, options.centre_momentum))
        return {LOSS.name: loss} | view_curves(z)

    def after_step(self) -> None:
        self.teacher.follow(self.network, self.progress)
        self.teachers_prototypes.lerp_(self.prototypes, self.teacher.share(self.progress))


@register
class Dino(MultiCrop, Directional):
    """DINO: from each view, a student predicts how a teacher classifies the other views.

    The teacher is a moving average of the student. The logits are the cosines between z and learned
    prototypes. The teacher sees only the full-size views, and its logits are centred by their
    running mean and sharpened.
    """

    name = "dino"
    couples_samples = False
    meaning_of_d = "the dimension of the projector's output, the bottleneck under the prototypes"
    sets_loss_scale = (
        *("prototypes", "student_temperature", "teacher_temperature", "centre_momentum"),
        *("target_momentum", "views", "small_views", "small_side", "small_area"),
    )

    prototypes: int = Field(1024, ge=2, le=1 << 20)
    """K, the number of logits. The paper's ImageNet value is 65,536."""
    student_temperature: float = Field(0.1, gt=0)
    """Divides the student's logits."""
    teacher_temperature: float = Field(0.04, gt=0)
    """Divides the teacher's centred logits. It is constant."""
    centre_momentum: float = Field(0.9, ge=0, le=1)
    """The momentum of the running mean that centres the teacher's logits. With 1 there is no
    centring."""
    target_momentum: float = Field(0.99, ge=0, le=1)
    """The momentum of the teacher's moving average at the first step. It rises to 1 along a cosine.
    The paper's ImageNet value is 0.996."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _DinoLearner(network, d, self)

    def cost(self, n: int, d: int) -> Cost:
        logits = (self.views + self.small_views) * n * self.prototypes
        return Cost(floats=6 * (logits + self.prototypes * d), products=logits * d)
