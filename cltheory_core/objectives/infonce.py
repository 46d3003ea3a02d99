"""InfoNCE as in Betser, Gofer, Levi and Gilboa, arXiv 2602.24012."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from cltheory_core.encoders.base import Network
from cltheory_core.metrics import Metric
from cltheory_core.objectives.base import LOSS, Learner, Objective
from cltheory_core.registry import register

EMBEDDING_NORM = Metric("train.embedding_norm", "Mean |z| of the training batches.")


def infonce(u: Tensor, v: Tensor, temperature: Tensor | float) -> Tensor:
    """L_N = mean_i [logsumexp_j(u_i.v_j / temperature) - u_i.v_i / temperature], j over all N.

    `u` and `v` are unit vectors of shape (..., N, d), and the result has shape (...).
    """
    logits = (u / temperature) @ v.mT
    return -logits.log_softmax(dim=-1).diagonal(dim1=-2, dim2=-1).mean(dim=-1)


class _InfoNceLearner(Learner):
    temperature: Tensor

    def __init__(self, network: Network, temperature: float) -> None:
        super().__init__(network)
        self.register_buffer("temperature", torch.tensor(temperature))

    def forward(self, views: Tensor, noise: Tensor | None) -> dict[str, Tensor]:
        z = self.network(views.flatten(0, 1))
        u, v = normalize(z, dim=-1).chunk(2)
        return {
            LOSS.name: infonce(u, v, self.temperature),
            # An overflowing norm gives u = 0 and a finite loss. This curve exposes it.
            EMBEDDING_NORM.name: z.detach().norm(dim=-1).mean(),
        }


@register
class InfoNce(Objective):
    """Each first view picks its partner from the batch's N second views, by cosine similarity.

    The loss runs in one direction, and its denominator includes the positive pair.
    """

    name = "infonce"
    meaning_of_d = "the dimension of the projector's output, which is then normalised"
    meaning_of_n = "the number of pairs of views in a batch"
    curves = (LOSS, EMBEDDING_NORM)
    varies_in_pack = frozenset({"temperature"})

    temperature: float = Field(0.5, gt=0)
    """Divides the cosine similarities."""

    def build(self, network: Network, d: int) -> Learner:
        return _InfoNceLearner(network, self.temperature)
