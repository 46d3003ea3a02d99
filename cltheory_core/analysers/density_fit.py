"""What `nce` has learned, as float64 on the CPU, beside the batch that it learned from."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from cltheory_core.analysers.subject import NonFiniteOutput, Subject, Unmeasurable
from cltheory_core.data.synthetic import KnownDensity
from cltheory_core.encoders.base import Standardise
from cltheory_core.objectives.nce import Nce
from cltheory_core.objectives.nce_learner import NceLearner
from cltheory_core.streams import stream
from cltheory_core.theory.energies import Energy
from cltheory_core.theory.nce import asymptotic_error, distance_to_optimum, nce_loss
from cltheory_core.training.feed import fixed_batch

_ROWS_PER_PASS, _DRAWS_FOR_THE_LIMIT = 8192, 1 << 17


class DensityFit:
    def __init__(self, subject: Subject) -> None:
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
