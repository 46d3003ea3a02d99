"""Training without a service: configurations in, results out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.second_dataset import with_uploads
from cltheory_core.config import TrialConfig
from cltheory_core.configuration.analysers import (
    analysers_named,
    check_suitability,
    default_analysers,
    suited,
)
from cltheory_core.configuration.resolve import UserData
from cltheory_core.metrics import Measurement
from cltheory_core.training.member import Member
from cltheory_core.training.trainer import PackTrainer


@dataclass(frozen=True)
class TrialResult:
    """What became of one trial."""

    config: TrialConfig
    state: str
    """`finished` or `diverged`."""
    error: str | None
    measurements: tuple[Measurement, ...]
    notes: tuple[str, ...]
    network: torch.nn.Module
    """In evaluation mode. Maps a batch of inputs to embeddings."""

    @property
    def metrics(self) -> dict[str, float]:
        """Values at the last step. Empty for a diverged trial.

        One from the other side of the projector has that in its name, as in `norm_cv:features`.
        """
        return self._at(self.config.training.steps) if self.state == "finished" else {}

    @property
    def control(self) -> dict[str, float]:
        """Values of the untrained network."""
        return self._at(0)

    def _at(self, step: int) -> dict[str, float]:
        return {m.metric: m.value for m in self.measurements if m.step == step}


def train(
    configs: Sequence[TrialConfig],
    *,
    analysers: Mapping[str, Mapping[str, Any]] | None = None,
    device: str | torch.device = "cpu",
    datasets: UserData | None = None,
    capture: bool = False,
) -> list[TrialResult]:
    """Train and analyse these trials, packing those that can train together.

    `analysers` maps names to options. Left out, each trial gets those that suit it.
    `datasets` holds any that an analyser names as its `outliers`.
    With `capture`, a card replays each step as a CUDA graph. See docs/gpus.md before you use it.
    """
    device = torch.device(device)
    chosen = [_analysers_for(config, analysers, datasets or {}) for config in configs]
    packs: dict[object, list[int]] = defaultdict(list)
    for index, config in sorted(enumerate(configs), key=lambda pair: pair[1].place_in_pack):
        key = config.pack_key, *(analyser.name for analyser in chosen[index])
        packs[key if config.packable(device.type) else index].append(index)
    results: dict[int, TrialResult] = {}
    for pack in packs.values():
        members = [configs[index] for index in pack]
        trainer = PackTrainer(members, chosen[pack[0]], device, capture=capture)
        for _ in trainer.run():
            pass
        results.update(zip(pack, map(_result, trainer.members), strict=True))
    return [results[index] for index in range(len(configs))]


def _analysers_for(
    config: TrialConfig, choices: Mapping[str, Mapping[str, Any]] | None, datasets: UserData
) -> list[Analyser]:
    if choices is None:
        return suited(default_analysers([config]), config)
    chosen = with_uploads(analysers_named(choices), datasets)
    check_suitability(chosen, [config], named=True)
    return chosen


def _result(member: Member) -> TrialResult:
    return TrialResult(
        config=member.config,
        state=member.state,
        error=member.error,
        measurements=tuple(member.measurements),
        notes=tuple(map(str, member.notes)),
        network=member.learner.network.eval(),
    )
