"""What the objectives on paired data have in common."""

import math
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn

from cltheory_core.encoders.base import Network
from cltheory_core.metrics import FROM_ZERO, Metric
from cltheory_core.objectives.base import Learner
from cltheory_core.objectives.contrastive import Contrastive

TEMPERATURE = Metric(
    "train.tower_temperature", "The two towers' temperature, which may be learned.", range=FROM_ZERO
)


class TowersLearner(Learner):
    def __init__(self, network: Network, temperature: float, *, learned: bool) -> None:
        super().__init__(network)
        self.log_scale = nn.Parameter(torch.tensor(-math.log(temperature)), requires_grad=learned)

    @property
    def temperature(self) -> Tensor:
        return (-self.log_scale).exp()


class TwoTowers(Contrastive):
    """An objective on the cosines between the two sides of paired data."""

    two_towers = True
    contrastive = False  # The theory of InfoNCE's embedding is about one encoder.
    meaning_of_d = "the dimension of each tower's output, which is then normalised"
    meaning_of_n = "the number of pairs in a batch"
    curves: ClassVar[tuple[Metric, ...]] = (*Contrastive.curves, TEMPERATURE)

    learn_temperature: bool = True
    """Whether the temperature is learned, through its logarithm."""

    def trial_defaults(self) -> Mapping[str, str | float]:
        return {"dataset": "paired_gaussian"}
