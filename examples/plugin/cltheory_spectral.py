from pydantic import Field

from cltheory_core import Learner, Objective


class Spectral(Objective):
    """The spectral contrastive loss: -2 E[z.z'] of views, plus E[(z.z')^2] of negatives."""

    meaning_of_d = "the dimension of the projector's output"
    meaning_of_n = "the number of pairs of views in a batch"

    repulsion: float = Field(1.0, ge=0)
    """The weight of the second term."""

    def build(self, network, d, data):
        return SpectralLearner(network, self.repulsion)


class SpectralLearner(Learner):
    def __init__(self, network, repulsion):
        super().__init__(network)
        self.repulsion = repulsion

    def forward(self, batch):
        first, second = self.embed(batch)  # Each is (N, d).
        products, n = first @ second.T, len(first)
        views = products.diagonal()
        negatives = (products.square().sum() - views.square().sum()) / (n * (n - 1))
        return {"train.loss": -2 * views.mean() + self.repulsion * negatives}
