"""What the analysers of GUPA's predictions share."""

from __future__ import annotations

from collections.abc import Sequence

from cltheory_core.analysers.base import Analyser
from cltheory_core.config import TrialConfig
from cltheory_core.objectives.gupa import UnitPower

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
