"""Noise-contrastive estimation of an energy-based model, with a learned log-normaliser."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder, Network, Standardise
from cltheory_core.encoders.projector import solver
from cltheory_core.metrics import Metric
from cltheory_core.objectives.base import LOSS, Batch, BatchRecipe, Learner, Objective
from cltheory_core.objectives.noise_laws import Box, Mixture, NoiseLaw, check_has_density
from cltheory_core.problems import Problem
from cltheory_core.registry import register
from cltheory_core.theory.energies import ENERGIES, GAUSSIAN, Energy
from cltheory_core.theory.nce import nce_loss
from cltheory_core.training_options import Training

LOG_NORMALISER = Metric("train.log_normaliser", "The learned c, which should tend to log Z.")
_MOST_VALUES = 1 << 27


class NceLearner(Learner):
    """log p(x) = -E(x) - c, in the data's own units."""

    def __init__(self, network: Network, d: int, linear: Energy | None) -> None:
        super().__init__(network)
        self.linear = linear
        # Near its goal in any dimension. One nat off, so that no control is normalised by design.
        self.offset = nn.Parameter(torch.tensor(d * (linear or GAUSSIAN).log_z_per_coordinate + 1))

    @property
    def log_normaliser(self) -> Tensor:
        if isinstance(standardise := self.network.standardise, Standardise):
            return self.offset - standardise.scale.log().sum()
        return self.offset

    def log_model(self, x: Tensor) -> Tensor:
        z = self.network(x)
        # The square outgrows any network with bounded slopes, so Z is finite whatever the weights.
        energy = (
            self.linear.of(z)
            if self.linear
            else GAUSSIAN.of(self.network.standardise(x)) + z.mean(dim=-1)
        )
        return -energy - self.log_normaliser

    def logits(self, batch: Batch) -> Tensor:
        """Of the N samples, and then of the noise."""
        if batch.noise is None:
            raise ValueError("nce needs its noise")
        return self.log_model(batch.noise[:, :-1]) - batch.noise[:, -1]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits, n = self.logits(batch), batch.views.shape[1]
        loss = nce_loss(logits[:n], logits[n:])
        return {LOSS.name: loss, LOG_NORMALISER.name: self.log_normaliser.detach().clone()}


@register
class Nce(Objective):
    """Fits log p(x) = -E(x) - c by telling one fixed sample of the data from one of noise.

    It takes no views. Left out, `encoder` is linear (mlp for a neural energy), `steps` is 1000,
    `learning_rate` is 0.05 (0.01 for a neural energy) and `schedule` is cosine.
    """

    name = "nce"
    meaning_of_d = "the data's dimension. It sets that of a synthetic law"
    meaning_of_n = "the number of data samples: one full batch, the same at every step"
    curves = (LOSS, LOG_NORMALISER)
    sets_loss_scale = ("d", "noise", "noise_ratio", "noise_scale", "noise_components")
    d_is_data_dimension = True

    energy: Literal["gaussian", "ica", "neural"] = "gaussian"
    """With z the network's output: |z|^2 / 2, or sqrt(2) sum |z_i|, both for z = Bx. `neural` is
    the mean of z's coordinates plus |x|^2 / 2, for any encoder."""
    noise: Literal["gaussian", "uniform", "mixture"] = "gaussian"
    """Fitted to the N samples: their mean and covariance, their bounding box, or a Gaussian mixture
    by EM."""
    noise_ratio: float = Field(1.0, gt=0, le=100_000)
    """nu: noise samples for each data sample. Their number is rounded."""
    noise_scale: float = Field(1.0, ge=1e-3, le=1000)
    """Widens the fitted noise by this factor, or each component of a mixture."""
    noise_components: int = Field(8, ge=2, le=1024)
    """Of the mixture."""

    def idle(self) -> set[str]:
        return set() if self.noise == "mixture" else {"noise_components"}

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return NceLearner(network, d, ENERGIES.get(self.energy))

    def batch_recipe(self) -> BatchRecipe:
        return BatchRecipe(views=False, fixed=True, passes=1 + self.noise_ratio)

    def trial_defaults(self) -> Mapping[str, str | float]:
        encoder, rate = ("mlp", 0.01) if self.energy == "neural" else ("linear", 0.05)
        return {"encoder": encoder, "steps": 1000, "learning_rate": rate, "schedule": "cosine"}

    def noise_law(self, x: Tensor) -> NoiseLaw:
        """Raises `InvalidInput`."""
        check_has_density(x := x.double())
        if self.noise == "uniform":
            return Box.around(x, self.noise_scale)
        return Mixture.fitted(x, self._components, self.noise_scale)

    def batch_side_input(
        self, x: Tensor, standardise: nn.Module, d: int, generator: torch.Generator
    ) -> Tensor:
        """A row for each sample and then each noise point: itself, and log(nu p_noise) there."""
        law, count = self.noise_law(x), round(self.noise_ratio * len(x))
        points = torch.cat([x, law.draw(count, generator).float()])
        log_noise = law.log_density(points.double()) + math.log(count / len(x))
        return torch.cat([points, log_noise.float()[:, None]], dim=1)

    def needs(self, data: DataInfo) -> str | None:
        return "vectors" if data.is_image else None

    def conflicts(self, n: int, d: int) -> list[Problem]:
        if n <= (least := max(d, self._components)):
            cause = f"{n} samples are too few to fit the noise in {d} dimensions"
            return [Problem("N", cause, f"use more than {least}")]
        if round(self.noise_ratio * n) < 1:
            return [Problem("nce.noise_ratio", f"gives no noise sample at N = {n}", "raise it")]
        if (1 + self.noise_ratio) * n * (d + 1) > _MOST_VALUES:
            cause = f"with N and d, that is a batch of over {_MOST_VALUES:,} values"
            return [Problem("nce.noise_ratio", cause, "lower it, or N")]
        return []

    def network_conflicts(
        self, encoder: Encoder, training: Training, data: DataInfo
    ) -> list[Problem]:
        if self.energy != "neural" and encoder.name != "linear":
            cause = f"the {self.energy} energy is of z = Bx, which {encoder.name} does not give"
            return [Problem("encoder", cause, "use linear, or nce.energy: neural")]
        if solver(encoder, training):
            return [Problem("encoder", "is solved here, and nce must train it", "use mlp")]
        if training.projector not in ("own", "none"):
            return [Problem("projector", "an energy takes none", "remove it")]
        return []

    @property
    def _components(self) -> int:
        return self.noise_components if self.noise == "mixture" else 1
