"""An energy-based model, and its loss against noise."""

import torch
from torch import Tensor, nn

from cltheory_core.encoders.base import Network, Standardise
from cltheory_core.metrics import Metric
from cltheory_core.objectives.base import LOSS, Batch, Learner
from cltheory_core.theory.nce import GAUSSIAN, Energy, nce_loss

LOG_NORMALISER = Metric("train.log_normaliser", "The learned c, which should tend to log Z.")
_RACE = 0.4  # The share of the steps for which rival starts train.


class NceLearner(Learner):
    """log p(x) = -E(x) - c, in the data's own units."""

    def __init__(self, network: Network, d: int, linear: Energy | None) -> None:
        super().__init__(network)
        self.linear = linear
        # Near its goal in any dimension. One nat off, so that no control is normalised by design.
        self.offset = nn.Parameter(torch.tensor(d * (linear or GAUSSIAN).log_z_per_coordinate + 1))

    @property
    def log_normaliser(self) -> Tensor:
        return self.offset + self._log_volume()

    def log_model(self, x: Tensor) -> Tensor:
        z = self.network(x)
        # The square outgrows any network with bounded slopes, so Z is finite whatever the weights.
        energy = (
            self.linear.of(z)
            if self.linear
            else GAUSSIAN.of(self.network.standardise(x)) + z.mean(dim=-1)
        )
        return -energy - self.log_normaliser

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        points, log_noise = _columns(batch)
        loss = nce_loss(self.log_model(points) - log_noise, batch.views.shape[1])
        return {LOSS.name: loss, LOG_NORMALISER.name: self.log_normaliser.detach().clone()}

    def _log_volume(self) -> Tensor | float:
        standardise = self.network.standardise
        return -standardise.scale.log().sum() if isinstance(standardise, Standardise) else 0.0


class RacingLearner(NceLearner):
    """For a linear energy with local optima. Other starts train beside the network's own for a
    while, and then the one with the least training loss takes its place."""

    linear: Energy
    losses: Tensor
    decided: Tensor

    def __init__(self, network: Network, d: int, linear: Energy, rivals: int) -> None:
        super().__init__(network, d, linear)
        self.matrices = nn.Parameter(torch.empty(rivals, d, d).uniform_(-(d**-0.5), d**-0.5))
        self.offsets = nn.Parameter(self.offset.detach().repeat(rivals))
        self.register_buffer("losses", torch.zeros(1 + rivals))
        self.register_buffer("decided", torch.zeros((), dtype=torch.bool))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        curves = super().forward(batch)
        if self.progress >= _RACE or not self.network.training:
            return curves
        points, log_noise = _columns(batch)
        energies = self.linear.of(self.network.standardise(points) @ self.matrices.mT)
        log_models = -energies - self.offsets[:, None] - self._log_volume()
        theirs, own = nce_loss(log_models - log_noise, batch.views.shape[1]), curves[LOSS.name]
        self.losses.copy_(torch.cat([own[None], theirs]).detach())
        # They get their gradients, and the curve stays the network's own.
        return curves | {LOSS.name: own + (theirs - theirs.detach()).sum()}

    def phase(self) -> bool:
        return self.progress < _RACE

    def freeze_rivals(self) -> None:
        self.matrices.requires_grad_(False)
        self.offsets.requires_grad_(False)

    def after_step(self) -> None:
        if self.progress < _RACE:
            return
        best = (self.losses.argmin() * ~self.decided)[None]
        (matrix,) = self.network.parameters()
        for own, theirs in ((matrix, self.matrices), (self.offset, self.offsets)):
            own.copy_(torch.cat([own[None], theirs]).index_select(0, best)[0])
        self.decided.fill_(True)


def _columns(batch: Batch) -> tuple[Tensor, Tensor]:
    """The N samples and then the noise, and log(nu p_noise) at each."""
    if batch.noise is None:
        raise ValueError("nce needs its noise")
    return batch.noise[:, :-1], batch.noise[:, -1]
