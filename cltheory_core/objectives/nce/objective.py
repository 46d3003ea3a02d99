"""Noise-contrastive estimation of an energy-based model, with a learned log-normaliser."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from cltheory_core.data.base import DataInfo, Dataset
from cltheory_core.data.synthetic.base import KnownDensity
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.encoders.linear import Linear
from cltheory_core.encoders.projector import solver
from cltheory_core.objectives.base import LOSS, BatchRecipe, Cost, Learner, Objective
from cltheory_core.objectives.nce.learner import LOG_NORMALISER, NceLearner, RacingLearner
from cltheory_core.objectives.nce.noise import Box, Mixture, NoiseLaw, check_has_density
from cltheory_core.part import register
from cltheory_core.problems import Problem
from cltheory_core.theory.nce import ENERGIES
from cltheory_core.training_options import Training

_MOST_VALUES = 1 << 27

_SAMPLES_PER_PARAMETER = 5


@register
class Nce(Objective):
    """Noise-contrastive estimation: fits log p(x) = -E(x) - c by classifying data against noise.

    It trains on one fixed sample of each, and uses no views. By default `N` and `steps` are 1000,
    `schedule` is cosine, `encoder` is linear and `learning_rate` is 0.05. For a neural energy, the
    last two are mlp and 0.01.
    """

    name = "nce"
    couples_samples = False
    meaning_of_d = "the data's dimension. It also sets the dimension of synthetic data"
    meaning_of_n = "the number of data samples: one full batch, the same at every step"
    curves = (LOSS, LOG_NORMALISER)
    sets_loss_scale = ("d", "noise", "noise_ratio", "noise_scale", "noise_components")
    d_is_data_dimension = True

    energy: Literal["gaussian", "ica", "neural"] = "gaussian"
    """The energy E, in terms of the network's output z. `gaussian` is |z|^2 / 2 and `ica` is
    sqrt(2) sum |z_i|, both with z = Bx and no learned mean. `neural` is the mean of z's coordinates
    plus |x|^2 / 2, for any encoder."""
    noise: Literal["gaussian", "uniform", "mixture"] = "gaussian"
    """The noise distribution, which is fitted to the N samples: a Gaussian with their mean and
    covariance, a uniform distribution on their bounding box, or a Gaussian mixture fitted by EM."""
    noise_ratio: float = Field(1.0, gt=0, le=100_000)
    """nu, the number of noise samples for each data sample. The total is rounded."""
    noise_scale: float = Field(1.0, ge=1e-3, le=1000)
    """The factor that widens the fitted noise, or each component of a mixture."""
    noise_components: int = Field(8, ge=2, le=1024)
    """Number of components of the `mixture` noise."""
    starts: int = Field(4, ge=1, le=64)
    """Number of random starts for the `ica` energy, whose loss has local optima. Each trains for
    40% of the steps, and the start with the lowest training loss continues."""

    def idle(self) -> set[str]:
        idle = set() if self.noise == "mixture" else {"noise_components"}
        return idle | (set() if self.energy == "ica" else {"starts"})

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        if self._starts > 1:
            return RacingLearner(network, d, ENERGIES[self.energy], self._starts - 1)
        return NceLearner(network, d, ENERGIES.get(self.energy))

    def batch_recipe(self) -> BatchRecipe:
        return BatchRecipe(views=False, fixed=True, passes=1 + self.noise_ratio)

    def cost(self, n: int, d: int) -> Cost:
        own, rivals = super().cost(n, d), round((self._starts - 1) * (1 + self.noise_ratio) * n)
        return Cost(own.floats + 8 * rivals * d, own.products + rivals * d**2)

    def cautions(self, dataset: Dataset, training: Training) -> Iterator[str]:
        if self.noise_scale < 1:
            yield "at a noise_scale under 1, the noise misses the outer part of the data's support"
        elif self.noise == "uniform" and isinstance(dataset, KnownDensity):
            yield f"uniform noise fills a box, so misses part of {dataset.label}'s support"
        d, n = training.d, training.N
        count = 1 + (d * (d + 1) // 2 if self.energy == "gaussian" else d * d)
        if (
            self.energy != "neural"
            and n * min(1, self.noise_ratio) < _SAMPLES_PER_PARAMETER * count
        ):
            yield (
                f"the samples are few for {count} parameters, so an estimate may not exist: raise N"
            )
        if self.energy != "neural" and not getattr(dataset, "standardise", True):
            yield f"the {self.energy} energy has mean 0, and without `standardise` the data may not"
        if training.weight_decay:
            yield "weight decay pulls the log-normaliser towards 0, so the model cannot normalise"

    def trial_defaults(self) -> Mapping[str, str | float]:
        encoder, rate = ("mlp", 0.01) if self.energy == "neural" else ("linear", 0.05)
        recipe: dict[str, str | float] = {"steps": 1000, "schedule": "cosine", "N": 1000}
        return recipe | {"encoder": encoder, "learning_rate": rate}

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
        if self.energy != "neural" and isinstance(encoder, Linear) and encoder.bias:
            return [Problem("linear.bias", f"the {self.energy} energy has none", "remove it")]
        if solver(encoder, training):
            return [Problem("encoder", "is solved here, and nce must train it", "use mlp")]
        if training.projector not in ("own", "none"):
            return [Problem("projector", "an energy takes none", "remove it")]
        return []

    @property
    def _starts(self) -> int:
        return self.starts if self.energy == "ica" else 1

    @property
    def _components(self) -> int:
        return self.noise_components if self.noise == "mixture" else 1
