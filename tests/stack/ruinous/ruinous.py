"""A plug-in that does to its process what a fatal CUDA error does."""

from pathlib import Path

import torch

from cltheory_core.objectives.infonce import InfoNce


def fail():
    raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")


class Ruinous(InfoNce):
    """InfoNCE, unless its process has been ruined."""

    fuse: str = ""
    """The first step to find a file of this name removes it, and ruins its process."""

    def build(self, network, d, data):
        def after_step():
            if Path(self.fuse).is_file():
                Path(self.fuse).unlink()
                torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, fail
            if torch.cuda.synchronize is fail:
                fail()

        learner = super().build(network, d, data)
        learner.after_step = after_step
        return learner
