"""What GUPA's analysers share: a base class, and images' power spectra by rings of one |k|."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.config import TrialConfig
from cltheory_core.objectives.gupa import UnitPower
from cltheory_core.theory.gupa import on_colour_axes, radial_frequencies

_LEAST_SIDE = 8


class GupaAnalyser(Analyser):
    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        return any(isinstance(config.objective, UnitPower) for config in configs)


def lacks_images(config: TrialConfig) -> str | None:
    info = config.dataset.info
    fits = info.is_image and min(info.shape[1:]) >= _LEAST_SIDE
    return None if fits else f"images of at least {_LEAST_SIDE} pixels a side"


def lacks_unit_power(config: TrialConfig) -> str | None:
    fits = isinstance(config.objective, UnitPower)
    return None if fits else "the gupa or the euclidean_infonce objective"


def eps_of(config: TrialConfig) -> float:
    if not isinstance(config.objective, UnitPower):
        raise ValueError(f"{config.objective.name} has no temperature that is GUPA's")
    return config.objective.temperature


def mean_power(chunks: Iterable[Tensor]) -> Tensor:
    """The mean |DFT|^2 on the grey axis, on the CPU: (height, width). White noise gives sd^2."""
    total, count = torch.zeros((), dtype=torch.double), 0
    for x in chunks:
        waves = torch.fft.fft2(on_colour_axes(x.double())[:, 0], norm="ortho")
        total, count = total + waves.abs().square().sum(dim=0).cpu(), count + len(x)
    return total / count


def data_power(subject: TrialSubject, count: int) -> Tensor:
    """g(k), of clean samples less the data's mean."""
    centred = (x - subject.moments.mean for x, _ in subject.chunks(subject.scored, count, views=0))
    return subject.once(("power", subject.scored, count), lambda: mean_power(centred))


def frequencies_of(spectrum: Tensor) -> Tensor:
    height, width = spectrum.shape
    return radial_frequencies(height, width, spectrum.device).double()


def ring_means(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """|k| and the mean, in each ring from one cycle per image to half a cycle per pixel."""
    frequencies, side = frequencies_of(spectrum), min(spectrum.shape)
    rings = [(frequencies * side).round() == ring for ring in range(1, side // 2 + 1)]
    radii, means = (
        torch.stack([v[ring].mean() for ring in rings]) for v in (frequencies, spectrum)
    )
    return radii, means


def log_slope(x: Tensor, y: Tensor, weights: Tensor | None = None) -> tuple[float, float]:
    """a and c in the least-squares fit of log y = a log x + c."""
    roots = None if weights is None else weights.sqrt().numpy()
    slope, level = np.polyfit(x.log().numpy(), y.log().numpy(), 1, w=roots)
    return float(slope), float(level)
