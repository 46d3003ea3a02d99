"""The spectral contrastive loss, centred as in Zhai et al., arXiv 2505.01557."""

from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import LOSS, Batch, Cost, Learner
from cltheory_core.objectives.siamese import Siamese, view_curves
from cltheory_core.part import register


def spectral_contrastive(z: Tensor) -> Tensor:
    """-mean_i f_i.f'_i + 1/2 mean_(i != j) (f_i.f'_j)^2, for f the centred z of shape (2, N, d)."""
    first, second = z - z.mean(dim=(0, 1))
    n, partners = len(first), (first * second).sum(dim=1)
    # The sum over all N^2 pairs, from two d x d matrices.
    strangers = (first.T @ first * (second.T @ second)).sum() - partners.square().sum()
    loss: Tensor = strangers / (2 * n * (n - 1)) - partners.mean()
    return loss


class _SpectralLearner(Learner):
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        z = self.embed(batch)
        return {LOSS.name: spectral_contrastive(z)} | view_curves(z)


@register
class SpectralContrastive(Siamese):
    """The spectral contrastive loss, E[-f.f+ + 1/2 (f.f-)^2], of the centred embedding f.

    f+ is a positive and f- is a negative. The minimum of the loss is -1/2 sum s^4, over the top d
    singular values s of the context.
    """

    name = "spectral_contrastive"
    of_contextures = True
    sets_loss_scale = ("d",)

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _SpectralLearner(network)

    def cost(self, n: int, d: int) -> Cost:
        return Cost(floats=6 * d**2 + 8 * n * d, products=2 * n * d**2)
