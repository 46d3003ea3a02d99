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
    """The measurements and the trained network of one trial. `train` returns a list of them.

    Attributes:
        config: The trial's configuration.
        state: `finished`, or `diverged` if training produced NaN or infinite values.
        error: Why the trial diverged, or None.
        measurements: Every recorded value, including the training curves. Each has a `metric`, a
            `step`, a `layer` and a `value`.
        notes: Remarks on the training and the measurements, such as why a value was withheld.
        network: The trained network, in evaluation mode. It maps a batch of inputs to embeddings.

    Example:
        >>> from cltheory import configure, train
        >>> config = configure({"encoder": "linear", "d": 4, "steps": 50})
        >>> [result] = train([config], analysers={"alignment": {"samples": 256}})
        >>> result.metrics["population_loss"] != result.control["population_loss"]
        True
        >>> result.measurements[-1].step
        50
    """

    config: TrialConfig
    state: str
    error: str | None
    measurements: tuple[Measurement, ...]
    notes: tuple[str, ...]
    network: torch.nn.Module

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's value at the last step, by name. It is empty if the trial diverged.

        A value measured on the other side of the projector has a suffix, as in `norm_cv:features`.
        """
        return self._at(self.config.training.steps) if self.state == "finished" else {}

    @property
    def control(self) -> dict[str, float]:
        """Each metric's value for the untrained network, at step 0, by name."""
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
    """Train and analyse trials in this process, with no service and no database.

    Compatible trials are grouped into packs, and each pack trains as one batched computation. There
    is no limit on the size of a pack.

    Args:
        configs: The trials, each from `configure`.
        analysers: The analysers to run, as a mapping from each name to its options. By default each
            trial gets the analysers that suit it. With `{}`, none run.
        device: The torch device to train on.
        datasets: Your own data sets by name, for an analyser option that names one, such as
            `outliers`.
        capture: Whether a GPU replays each step as a CUDA graph. Read docs/gpus.md before using it.

    Returns:
        A result for each configuration, in the same order. A trial that diverges raises no error,
            and has the state `diverged`.

    Raises:
        InvalidInput: If an analyser is unknown, has an invalid option, or does not suit a trial.

    Example:
        >>> from cltheory import configure, train
        >>> parameters = {"encoder": "linear", "d": 4, "steps": 5}
        >>> configs = [configure(parameters, seed=seed) for seed in range(2)]
        >>> results = train(configs, analysers={"alignment": {"samples": 256}})
        >>> [(result.config.seed, result.state) for result in results]
        [(0, 'finished'), (1, 'finished')]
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
