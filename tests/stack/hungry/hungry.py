"""A plug-in that needs far more memory than the planner expects of it."""

import torch

from cltheory_core.objectives.contrastive import ContrastiveLearner
from cltheory_core.objectives.infonce import InfoNce, infonce


class Hungry(InfoNce):
    """InfoNCE, number for number, whose loss first asks for memory that it never touches."""

    mebibytes: int = 0
    """For each member of the pack, all in one block."""

    def build(self, network, d, data):
        def loss(u, v, temperature):
            u.new_empty(self.mebibytes << 20, dtype=torch.uint8)
            return infonce(u, v, temperature)

        return ContrastiveLearner(network, loss, self.temperature)

    def packable(self, device_type):
        return True
