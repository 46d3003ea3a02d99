"""One trial's complete, validated configuration, and its identity."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from torch import nn

from cltheory_core.augmentations.base import Augmentation
from cltheory_core.data.base import Dataset, Moments
from cltheory_core.encoders.base import Encoder, Standardise
from cltheory_core.encoders.projector import has_batch_norm
from cltheory_core.objectives.base import Objective
from cltheory_core.parameter_names import canonical_name
from cltheory_core.part import Part
from cltheory_core.plugins.package import Package
from cltheory_core.training_options import Training

NUMERICS_VERSION = 1
"""An integer that increases with each release in which the same configuration would give different
numbers. It is part of every trial's fingerprint, so results of different versions are never mixed.
"""

Value: TypeAlias = bool | int | float | str | None


@dataclass(frozen=True)
class TrialConfig:
    """Everything that decides a trial's weights. Get one from `configure`, and pass it to `train`.

    Attributes:
        parameters: Every parameter's value, including defaults.
        seed: The random seed.
        fingerprint: A hash that is equal for trials that are the same experiment.
    """

    dataset: Dataset
    augmentations: tuple[Augmentation, ...]
    encoder: Encoder
    objective: Objective
    training: Training
    seed: int

    @property
    def parameters(self) -> dict[str, Value]:
        """Every parameter but the seed, defaults included, under its canonical name."""
        return self._flatten(defaults=True)

    @property
    def fingerprint(self) -> str:
        """A hash of the trial's settings, seed, data, pretrained weights, plug-ins and numerics.

        An option is left out of the hash while it has its original default. Adding an option or
        changing a default therefore does not change the fingerprint of a stored trial.
        """
        settings = self._flatten(defaults=False) | {"dataset": self.data_hash}
        if not self.has_batch_norm:
            settings.pop("micro_batch", None)
        return _sha256([NUMERICS_VERSION, self.seed, settings])

    @property
    def data_hash(self) -> str:
        """SHA-256 of stored data's content, or of a synthetic law's definition."""
        law = [self.dataset.name, self.dataset.fingerprinted()]
        return self.dataset.info.digest or _sha256(law)

    @property
    def pack_key(self) -> str:
        """Equal for trials that can train as one batched program."""
        varying = {"augmentation_strength", "learning_rate", "weight_decay"} | {
            canonical_name("objective", self.objective.name, option)
            for option in self.objective.varies_in_pack
        }
        shared = {name: value for name, value in self.parameters.items() if name not in varying}
        return _sha256([self.data_hash, shared])

    @property
    def eta2(self) -> float | None:
        """The squared maximal correlation of a view with its sample, where it is known exactly."""
        if len(self.augmentations) != 1:
            return None
        return self.augmentations[0].eta2(self.dataset, self.training.augmentation_strength)

    @property
    def correlations(self) -> Sequence[float] | None:
        """Of each coordinate with its partner's, if a pair is known to be standard Gaussian."""
        if self.dataset.info.widths or len(self.augmentations) != 1:
            return self.dataset.correlations
        return self.augmentations[0].correlations(self.dataset, self.training.augmentation_strength)

    @property
    def has_batch_norm(self) -> bool:
        """Whether its network may, so that `micro_batch` makes another network of it."""
        return has_batch_norm(type(self.encoder), self.training.projector)

    @property
    def has_views(self) -> bool:
        """Whether it trains on augmented samples."""
        return self.objective.batch_recipe().views and not self.encoder.has_free_vectors

    @property
    def versions(self) -> dict[str, str]:
        """Of the plug-ins and optional libraries that its parts run."""
        return {name: found for part in self._parts() for name, found in part.versions().items()}

    @property
    def filled_in(self) -> set[str]:
        """The parameters that follow from others, such as the hash of pretrained weights."""
        return {
            canonical_name(p.kind, p.label, name) for p in self._parts() for name in p.filled_in
        }

    @property
    def packages(self) -> set[Package]:
        """The plug-ins that it uses."""
        return {part.provider for part in self._parts() if part.provider}

    def as_installed(self) -> Self:
        """With each plug-in named by the hash of its source, where a spec gave only a version."""
        return replace(
            self,
            dataset=self.dataset.as_installed(),
            augmentations=tuple(stage.as_installed() for stage in self.augmentations),
            encoder=self.encoder.as_installed(),
            objective=self.objective.as_installed(),
        )

    @property
    def studies_contexture(self) -> bool:
        return any(part.of_contextures for part in self._parts())

    def standardiser(self, moments: Moments) -> nn.Module:
        """What the network first does to a sample of data with these moments."""
        wanted = self.dataset.standardises_inputs and not self.encoder.takes_raw_inputs
        return Standardise(moments) if wanted else nn.Identity()

    def packable(self, device_type: str) -> bool:
        whole = not self.training.micro_batch
        return whole and all(part.packable(device_type) for part in self._parts())

    @property
    def capturable(self) -> bool:
        return all(part.capturable() for part in self._parts())

    @property
    def place_in_pack(self) -> tuple[float, float]:
        """Sorted by this, a pack's members share the most calls to the optimiser."""
        return self.training.learning_rate, self.training.weight_decay

    def _parts(self) -> Iterator[Part]:
        yield from (self.objective, self.encoder, self.dataset, *self.augmentations)

    def _flatten(self, *, defaults: bool) -> dict[str, Value]:
        flat: dict[str, Value] = {
            "objective": self.objective.label,
            "encoder": self.encoder.label,
            "dataset": self.dataset.label,
            "augmentation": "+".join(stage.label for stage in self.augmentations),
            **(self.training.model_dump() if defaults else self.training.fingerprinted()),
        }
        for part in self._parts():
            for option, value in (part.model_dump() if defaults else part.fingerprinted()).items():
                flat[canonical_name(part.kind, part.label, option)] = value
        return flat


def _sha256(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
