"""One evaluation of I-Con's loss."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import LOSS, Batch, Classifying
from cltheory_core.objectives.icon.presets import WITH_SELF, P, Q
from cltheory_core.theory import icon as laws


@dataclass(frozen=True)
class Divergence:
    p: P
    q: Q
    debias: float
    bandwidth: float
    joint: bool
    min_dist: float


def kernel_variance(x: Tensor, bandwidth: float) -> Tensor:
    """The square of a width that is this share of the root mean square distance between rows."""
    return (bandwidth**2 * 2 * x.var(dim=0, correction=0).sum()).clamp(min=1e-30)


class IconLearner(Classifying):
    """A side that depends on the inputs alone comes ready made, as the batch's `noise`."""

    temperature: Tensor

    def __init__(
        self, network: Network, d: int, classes: int, divergence: Divergence, temperature: float
    ) -> None:
        super().__init__(network)
        self._divergence = divergence
        self.register_buffer("temperature", torch.tensor(temperature))
        if divergence.q == "prototypes":
            self.classifier = nn.Linear(d, classes, bias=False)
        with torch.no_grad():
            self.after_step()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        z, chosen = self.embed(batch).flatten(0, 1), self._divergence
        allowed = laws.candidates(len(z), z.device, with_self=chosen.q in WITH_SELF)
        if chosen.q == "prototypes":
            allowed = allowed.new_ones(len(z), self.classifier.out_features)
        p = self._p(z, batch, allowed)
        if chosen.debias:
            p = laws.debiased(p, chosen.debias, allowed)
        if chosen.q == "umap":
            log_odds = laws.umap_log_odds(laws.squared_distances(z), chosen.min_dist)
            return {LOSS.name: laws.bernoulli_kl(p, log_odds, allowed)}
        if chosen.joint:  # All pairs are then one row.
            logits, p = self._logits(z, batch).view(1, -1), (p + p.T).view(1, -1)
            log_q = laws.log_law(logits, allowed.view(1, -1))
            return {LOSS.name: laws.mean_kl(p / p.sum().clamp(min=1), log_q)}
        return {LOSS.name: laws.mean_kl(p, self._log_q(z, batch, allowed))}

    def linear_classifier(self) -> nn.Linear | None:
        return self.classifier if self._divergence.q == "prototypes" else None

    def after_step(self) -> None:
        """Keeps orthonormal features so, and with that the network's output."""
        if self._divergence.q == "orthonormal":
            self._matrix.copy_(self._orthonormalised(self._matrix))

    def _p(self, z: Tensor, batch: Batch, allowed: Tensor) -> Tensor:
        match self._divergence.p:
            case "identity":
                return torch.eye(len(z), device=z.device)
            case "positives":
                return torch.eye(len(z), device=z.device).roll(len(z) // 2, dims=1)
            case "clusters":
                return laws.sharing_a_cluster(z.softmax(dim=1))
            case "same_class" | "label" if batch.labels is not None:
                labels = batch.labels.repeat(len(batch.views))
                classes = torch.arange(allowed.shape[1], device=z.device)
                theirs = classes if self._divergence.p == "label" else labels
                return laws.uniform_on((labels[:, None] == theirs) & allowed)
        return _ready_made(batch)

    def _log_q(self, z: Tensor, batch: Batch, allowed: Tensor) -> Tensor:
        match self._divergence.q:
            case "clusters":
                return laws.safe_log(laws.sharing_a_cluster(z.softmax(dim=1)))
            case "inputs" | "spectral":
                return _ready_made(batch)
        return laws.log_law(self._logits(z, batch), allowed)

    def _logits(self, z: Tensor, batch: Batch) -> Tensor:
        match self._divergence.q:
            case "cosine":
                return (u := normalize(z, dim=1)) @ u.T / self.temperature
            case "cauchy":
                return -laws.squared_distances(z).log1p()
            case "prototypes":
                scores: Tensor = self.classifier(z)
                return scores
            case "orthonormal":
                # It changes no value, but leaves only the gradient that keeps the rows orthonormal.
                features = self._orthonormalised(z.T).T
                inputs = self.network.standardise(batch.views[0]).flatten(1)
                variance = kernel_variance(inputs, self._divergence.bandwidth)
                return laws.squared_distances(features) / (-2 * variance)
        return -laws.squared_distances(z)

    @property
    def _matrix(self) -> Tensor:
        (layer,) = (one for one in self.network.modules() if isinstance(one, nn.Linear))
        return layer.weight

    def _orthonormalised(self, rows: Tensor) -> Tensor:
        """What Gram-Schmidt on the matrix's rows does to these. Float64 takes a random start."""
        matrix = self._matrix.double()
        root, _ = torch.linalg.cholesky_ex(matrix @ matrix.T)
        solved: Tensor = torch.linalg.solve_triangular(root, rows.double(), upper=False)
        return solved.to(rows.dtype)


def _ready_made(batch: Batch) -> Tensor:
    if batch.noise is None:
        raise ValueError("this p and q need labels, or the side that the inputs fix")
    return batch.noise
