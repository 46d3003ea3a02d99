"""Setting BatchNorm's statistics from the weights as they are."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from cltheory_core.augmentations.base import ODD_ROWS, Pipeline
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Source
from cltheory_core.encoders.base import Network
from cltheory_core.encoders.frozen import Frozen
from cltheory_core.streams import stream

_BATCHES, _BATCH_SIZE = 16, 256


def calibrate(network: Network, config: TrialConfig, source: Source) -> None:
    """Estimate the statistics afresh on fixed training views. Training itself never reads them.

    A new network's statistics are placeholders. Left so, a control would differ from its result
    even if no weight had moved, and training would get the credit. A frozen backbone keeps its own.
    """

    def views() -> Iterator[Tensor]:
        generator = stream(config.seed, "calibration", source.moments.mean.device)
        pipeline = Pipeline(config.augmentations, source)
        size = min(_BATCH_SIZE, config.dataset.info.train_size or _BATCH_SIZE)
        clean = config.training.anchor == "clean"
        later = slice(None) if clean else ODD_ROWS
        for _, batch in zip(range(_BATCHES), source.batches(size, generator), strict=False):
            seen = pipeline.view(batch, config.training.augmentation_strength, generator, later)
            yield torch.cat([batch.x, seen]) if clean else seen

    update_bn(views(), _Thawed(network))


class _Thawed(nn.Module):
    """The network as `update_bn` should see it: it resets each layer that `modules` gives."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.training = network, network.training

    def modules(self, remove_duplicate: bool = True) -> Iterator[nn.Module]:
        layers = list(self.network.modules())
        frozen = {inner for one in layers if isinstance(one, Frozen) for inner in one.modules()}
        return (layer for layer in layers if layer not in frozen)

    def forward(self, x: Tensor) -> Tensor:
        z: Tensor = self.network(x)
        return z
