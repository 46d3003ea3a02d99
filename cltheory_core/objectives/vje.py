"""Variational joint embedding: Oji and Fieguth, arXiv 2602.05639."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn
from torch.nn.functional import softplus

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.metrics import FROM_ZERO, TASK, Metric
from cltheory_core.objectives.base import LOSS, Batch, Cost, Learner
from cltheory_core.objectives.siamese import MovingAverage, Siamese, view_curves
from cltheory_core.part import register
from cltheory_core.precision import run_layers
from cltheory_core.streams import normal
from cltheory_core.theory import vje

MISFIT = Metric(
    "train.nll",
    "VJE's likelihood terms. It cannot be compared across nu or d.",
    scale_set_by=("objective", "temperature", *TASK),
)
KL = Metric("train.kl", "KL divergence of VJE's posterior from N(0, I), in nats.", range=FROM_ZERO)
VARIANCE = Metric("train.posterior_variance", "Mean variance of VJE's posterior.", range=FROM_ZERO)
ANGLE = Metric(
    "train.angle", "Mean angle between VJE's sample and its target, in radians.", range=(0, math.pi)
)
_LEAST_VARIANCE, _MOST_NU = 1e-5, 1e12


class InferenceNetwork(nn.Module):
    """From z to the mean and the variance of its posterior."""

    def __init__(self, d: int, options: Vje) -> None:
        super().__init__()
        width = options.inference_width or max(4, d // 4)  # LayerNorm leaves fewer nearly constant.
        self.trunk = nn.Sequential()
        for inputs in (d, width):
            self.trunk.append(nn.Linear(inputs, width, bias=False))
            self.trunk.append(nn.LayerNorm(width)).append(nn.ReLU())
        self.mean, self._fixed = nn.Linear(width, d), options.fixed_variance
        variances = {"diagonal": d, "scalar": 1, "fixed": 0}[options.variance]
        self.variance = nn.Linear(width, variances) if variances else None

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        hidden = run_layers(self.trunk, z)
        mu = self.mean(hidden)
        if self.variance is None:
            return mu, torch.full_like(mu, self._fixed)
        return mu, (softplus(self.variance(hidden)) + _LEAST_VARIANCE).expand_as(mu)


class VjeLearner(Learner):
    def __init__(self, network: Network, d: int, options: Vje) -> None:
        super().__init__(network)
        self.options, self.inference = options, InferenceNetwork(d, options)
        averaged = options.target == "ema"
        self.target = MovingAverage(network, options.target_momentum) if averaged else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        z = self.embed(batch)
        targets = (z.detach() if self.target is None else self.target(batch)).flip(0)
        mu, var = self.inference(z)
        s = sample(mu, var, batch.noise)
        misfit = self.options.misfit(targets, s, var).mean()
        kl = vje.kl_from_prior(mu, var).mean()
        return view_curves(z) | {
            LOSS.name: misfit + self.options.beta * kl,
            MISFIT.name: misfit.detach(),
            KL.name: kl.detach(),
            VARIANCE.name: var.detach().mean(),
            ANGLE.name: vje.angle(targets, s.detach()).mean(),
        }

    def after_step(self) -> None:
        if self.target is not None:
            self.target.follow(self.network, self.progress)


def sample(mu: Tensor, var: Tensor, noise: Tensor | None) -> Tensor:
    """s for each draw along the noise's first axis, or mu itself if there is no noise."""
    return mu if noise is None else mu + var.sqrt() * noise


@register
class Vje(Siamese):
    """Variational joint embedding: a sample s from one view's posterior predicts the other's z.

    The loss is a Student-t's negative log density, in a directional and a radial term, plus beta
    times the posterior's KL divergence from N(0, I), averaged over both directions.
    """

    name = "vje"
    couples_samples = False
    meaning_of_d = "D, the dimension of z and of its posterior. The paper uses `projector: none`"
    curves = (*Siamese.curves, MISFIT, KL, VARIANCE, ANGLE)
    sets_loss_scale = ("d", "nu", "beta", "likelihood", "centre_variance", "jacobian", "radial")
    loss_terms = (LOSS.name, MISFIT.name)

    nu: float | Literal["inf"] = Field(1.0, json_schema_extra={"exclusiveMinimum": 0})
    """The Student-t's degrees of freedom. `inf` makes the likelihood Gaussian."""
    beta: float = Field(1.0, ge=0)
    """Weight of the KL term."""
    samples: int = Field(1, ge=0, le=1024)
    """Number of draws of s for each view. With 0, s is the posterior's mean."""
    target: Literal["stop_gradient", "ema"] = "stop_gradient"
    """Where the other view's z comes from: the network itself, with no gradient (`stop_gradient`),
    or a moving average of the network (`ema`)."""
    target_momentum: float = Field(0.99, ge=0, le=1)
    """The momentum of an `ema` target at the first step. It rises to 1 along a cosine."""
    variance: Literal["diagonal", "scalar", "fixed"] = "diagonal"
    """The posterior's variance: learned for each coordinate (`diagonal`), learned but shared by all
    coordinates (`scalar`, an ablation), or equal to `fixed_variance` (`fixed`)."""
    fixed_variance: float = Field(1.0, ge=_LEAST_VARIANCE, le=1e12)
    """The posterior's variance, if `variance` is `fixed`."""
    centre_variance: bool = False
    """Scale each sample's variances to a geometric mean of 1, in the directional term only."""
    likelihood: Literal["factorised", "unfactorised"] = "factorised"
    """`factorised` has a directional and a radial term. `unfactorised`, an ablation, is one
    Student-t on z - s."""
    jacobian: bool = True
    """Whether the directional term includes its Jacobian, (D - 2) log(sin theta / theta)."""
    radial: bool = True
    """Whether the loss has its radial term."""
    inference_width: int | None = Field(None, ge=2, le=65536)
    """Units in the inference network's two hidden layers. The default is d/4, and at least 4."""

    @field_validator("nu", mode="before")
    @classmethod
    def _positive_or_infinite(cls, value: Any) -> Any:
        """JSON has no infinity, so that is kept as text."""
        with contextlib.suppress(TypeError, ValueError):
            if (nu := float(value)) == math.inf or 0 < nu <= _MOST_NU:
                return "inf" if nu == math.inf else value
        raise ValueError(f"use a number above 0 and up to {_MOST_NU:g}, or inf")

    def idle(self) -> set[str]:
        idle = set() if self.target == "ema" else {"target_momentum"}
        idle |= set() if self.variance == "fixed" else {"fixed_variance"}
        whole = self.likelihood == "unfactorised"
        return idle | ({"centre_variance", "jacobian", "radial"} if whole else set())

    def misfit(self, z: Tensor, s: Tensor, var: Tensor) -> Tensor:
        """The likelihood terms of each target z. Against its own mu, it is z's outlier score."""
        nu = float(self.nu)
        if self.likelihood == "unfactorised":
            return vje.unfactorised(z, s, var, nu)
        angular = vje.directional(z, s, self.angular(var), nu, jacobian=self.jacobian)
        return angular + vje.radial(z, s, nu) if self.radial else angular

    def angular(self, var: Tensor) -> Tensor:
        """The variances that the directional term uses."""
        return vje.centred(var) if self.centre_variance else var

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return VjeLearner(network, d, self)

    def draw_noise(self, n: int, d: int, generator: torch.Generator) -> Tensor | None:
        return normal(generator, self.samples, 2, n, d) if self.samples else None

    def cost(self, n: int, d: int) -> Cost:
        values = 2 * n * d * max(1, self.samples)
        return Cost(floats=16 * values + 3 * d**2, products=2 * n * d**2 + 50 * values)
