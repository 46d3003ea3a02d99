"""What `nce` has learned, its batch and its integral, all as float64 on the CPU."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import scipy
import torch
from torch import Tensor

from cltheory_core.analysers.subject import NonFiniteOutput, TrialSubject, Unmeasurable
from cltheory_core.data.synthetic.base import KnownDensity
from cltheory_core.encoders.base import Standardise
from cltheory_core.objectives.nce.learner import NceLearner
from cltheory_core.objectives.nce.objective import Nce
from cltheory_core.streams import stream
from cltheory_core.theory.nce import Energy, asymptotic_error, distance_to_optimum, nce_loss
from cltheory_core.training.feed import fixed_batch

_ROWS_PER_PASS, _DRAWS_FOR_THE_LIMIT = 8192, 1 << 17


class DensityFit:
    def __init__(self, subject: TrialSubject) -> None:
        config, learner = subject.config, subject.learner
        if not (isinstance(learner, NceLearner) and isinstance(config.objective, Nce)):
            raise Unmeasurable("there is no density")
        self._config, self._learner, self._device = config, learner, subject.device
        batch = fixed_batch(config)
        assert batch.noise is not None
        self.data = batch.views[0].double()
        self.noise_law = config.objective.noise_law(self.data)
        self.points, self._log_noise = batch.noise[:, :-1].double(), batch.noise[:, -1].double()
        """The data, and then the noise."""
        self.ratio = len(self.points) / len(self.data) - 1
        self.energy, self.c = learner.linear, learner.log_normaliser.detach().double().cpu()
        self.law = config.dataset if isinstance(config.dataset, KnownDensity) else None
        standardise = learner.network.standardise
        self.centre = torch.zeros(())
        if isinstance(standardise, Standardise):
            self.centre = standardise.mean.double().cpu()

    def log_model(self, x: Tensor) -> Tensor:
        """-E(x) - c. Raises `NonFiniteOutput`."""
        chunks = (rows.float().to(self._device) for rows in x.split(_ROWS_PER_PASS))
        values = torch.cat([self._learner.log_model(rows).cpu() for rows in chunks]).double()
        if not values.isfinite().all():
            raise NonFiniteOutput
        return values

    @property
    def matrix(self) -> Tensor:
        """Of a linear energy: B, for x less `centre`."""
        network = self._learner.network
        (weight,) = (w.detach().double().cpu() for w in network.parameters())
        if isinstance(network.standardise, Standardise):
            return weight * network.standardise.scale.double().cpu()
        return weight

    @property
    def truth(self) -> Tensor | None:
        """The true B, if the data's law is one of the model's."""
        energy, matrix = (self.law and self.law.exact_energy()) or (None, None)
        return matrix if energy is self.energy else None

    def distance_to_optimum(self, energy: Energy, rival: Tensor) -> float:
        """A `rival` B with a lower loss shows that an optimum is only a local one."""
        matrix, logits = self.matrix, self.log_model(self.points) - self._log_noise
        truth = (torch.arange(len(logits)) < len(self.data)).double()
        columns = (t.split(_ROWS_PER_PASS) for t in (self.points - self.centre, logits, truth))
        rows = zip(*columns, strict=True)
        step = distance_to_optimum((energy.scores(matrix, x), g, y) for x, g, y in rows)
        theirs = energy.log_density(rival, self.points - self.centre) - self._log_noise
        n, count = len(self.data), len(energy.parameters(matrix, self.c, like=matrix))
        return max(step, 2 * n * float(nce_loss(logits, n) - nce_loss(theirs, n)) / count)

    def expected_error(self, energy: Energy, truth: Tensor) -> float:
        """What theory gives for the squared error at this N, with this noise."""

        def draws() -> Iterator[tuple[Tensor, Tensor]]:
            source = self._config.dataset.open(cpu := torch.device("cpu"))
            generator = stream(self._config.seed, "analysis", cpu)
            for x, _ in source.chunks("held_out", _DRAWS_FOR_THE_LIMIT, _ROWS_PER_PASS, generator):
                log_noise = self.noise_law.log_density(x := x.double()) + math.log(self.ratio)
                yield energy.scores(truth, x), energy.log_density(truth, x) - log_noise

        return asymptotic_error(draws(), self.ratio) / len(self.data)


LogDensity: TypeAlias = Callable[[Tensor], Tensor]

_NODES = {1: 8193, 2: 385}
_REACH = 5.0  # sinh(5) is 74 standard deviations.
_DRAWS, _TAILS = 1 << 17, 6


def log_mass(log_density: LogDensity, like: Tensor, seed: int) -> tuple[float, float]:
    """The log of the integral, and an estimate of its error. `like` is samples of the data.

    In one or two dimensions it is a quadrature. In more it is importance sampling, which can
    overlook mass that lies far from the data.
    """
    mean, d = like.mean(dim=0), like.shape[1]
    root = torch.linalg.cholesky((like - mean).T @ (like - mean) / len(like))
    log_volume = float(root.diagonal().log().sum())

    def whitened(points: Tensor) -> Tensor:
        return log_density(mean + points @ root.T) + log_volume

    return _summed(whitened, d) if d in _NODES else _sampled(whitened, d, seed)


def _summed(log_density: LogDensity, d: int) -> tuple[float, float]:
    """In x = sinh(u), fine near the data and wide. The error is a coarser, narrower grid's miss."""
    u = torch.linspace(-_REACH, _REACH, count := _NODES[d], dtype=torch.double)
    nodes = torch.stack(torch.meshgrid([u] * d, indexing="ij"), dim=-1).view(-1, d)
    volumes = (nodes.cosh() * (u[1] - u[0])).log().sum(dim=1)
    terms = (log_density(nodes.sinh()) + volumes).view([count] * d)
    inner = terms[(slice(count // 16, -(count // 16), 2),) * d]
    fine, coarse = (float(t.flatten().logsumexp(dim=0)) for t in (terms, inner))
    return fine, abs(coarse + d * math.log(2) - fine)


def _sampled(log_density: LogDensity, d: int, seed: int) -> tuple[float, float]:
    proposal = scipy.stats.multivariate_t([0] * d, df=_TAILS, seed=seed % (1 << 32))
    points = proposal.rvs(_DRAWS)
    weights = log_density(torch.from_numpy(points)) - torch.from_numpy(proposal.logpdf(points))
    relative = (weights - weights.max()).exp()
    error = relative.std() / relative.mean() / math.sqrt(_DRAWS)
    return float(weights.max() + relative.mean().log()), float(error)
