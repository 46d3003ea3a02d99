"""LeJEPA, with its regulariser SIGReg: Balestriero and LeCun, arXiv 2511.08544."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.metrics import FROM_ZERO, Metric
from cltheory_core.objectives.base import LOSS, Batch, Cost, Learner
from cltheory_core.objectives.multi_crop import MultiCrop
from cltheory_core.objectives.siamese import INVARIANCE, Siamese, view_curves
from cltheory_core.part import register
from cltheory_core.streams import normal

STATISTIC = Metric(
    "train.epps_pulley",
    "The Epps-Pulley statistic of z's random slices. For N(0, I) its mean is 1.06.",
    range=FROM_ZERO,
)
_KNOTS, _REACH = 17, 5


def epps_pulley(x: Tensor) -> Tensor:
    """N times the integral of |ecf(t) - phi(t)|^2 phi(t), with phi(t) = exp(-t^2 / 2).

    ecf is the characteristic function of x's last axis, of N samples. The integrand is even, so the
    trapezoid rule needs only t >= 0.
    """
    t = torch.linspace(0, _REACH, _KNOTS, device=x.device, dtype=x.dtype)
    phi, phases = torch.exp(-t.square() / 2), t[:, None] * x[..., None, :]
    error = (phases.cos().mean(dim=-1) - phi).square() + phases.sin().mean(dim=-1).square()
    return 2 * x.shape[-1] * torch.trapezoid(error * phi, dx=_REACH / (_KNOTS - 1))


def sigreg(z: Tensor, directions: Tensor) -> Tensor:
    """The statistic of z (..., N, d) along `directions` (slices, d), averaged."""
    return epps_pulley(normalize(directions, dim=-1) @ z.mT).mean()


class _SigRegLearner(Learner):
    def __init__(self, network: Network, weight: float) -> None:
        super().__init__(network)
        self._weight = weight

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if batch.noise is None:
            raise ValueError("sigreg needs its directions drawn")
        z = self.embed(batch)
        centre = z[: len(batch.views)].mean(dim=0)
        invariance, statistic = (z - centre).square().mean(), sigreg(z, batch.noise)
        return view_curves(z) | {
            LOSS.name: (1 - self._weight) * invariance + self._weight * statistic,
            INVARIANCE.name: invariance.detach(),
            STATISTIC.name: statistic.detach(),
        }


@register
class SigReg(MultiCrop):
    """LeJEPA: views agree, and a test of normality along random directions pushes z to N(0, I).

    The loss is (1 - lambda) times each view's mean squared difference from the mean of the
    full-size views, plus lambda times the Epps-Pulley statistic. That statistic's integral runs to
    |t| = 5 here, where its authors' code stops at 3 by default.
    """

    name = "sigreg"
    sets_loss_scale = ("weight", "views", "small_views", "small_side", "small_area")
    curves = (*Siamese.curves, INVARIANCE, STATISTIC)

    weight: float = Field(0.05, ge=0, le=1)
    """lambda, the weight of the Epps-Pulley statistic."""
    slices: int = Field(256, ge=1, le=65536)
    """Number of directions, which are drawn afresh at each step."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _SigRegLearner(network, self.weight)

    def draw_noise(self, n: int, d: int, generator: torch.Generator) -> Tensor:
        return normal(generator, self.slices, d)

    def cost(self, n: int, d: int) -> Cost:
        slices = (self.views + self.small_views) * n * self.slices
        return Cost(floats=4 * slices * _KNOTS, products=slices * (d + 50 * _KNOTS))
