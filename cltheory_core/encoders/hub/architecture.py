"""What either library must tell of a model."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar

from torch import Tensor, nn

from cltheory_core.encoders.hub.preprocessing import Recipe
from cltheory_core.encoders.hub.repository import Repository, refusal


class Architecture(ABC):
    """It gets documents and tensors, and never a name to fetch: only checked content is used."""

    package: ClassVar[str]

    def __init__(self, repository: Repository) -> None:
        self.repository = repository

    @abstractmethod
    def recipe(self) -> Recipe: ...

    @abstractmethod
    def build(self, side: int, weights: dict[str, Tensor] | None) -> nn.Module:
        """From preprocessed images of this side to (n, features). Random without `weights`."""

    def check_complete(self, missing: Collection[str]) -> None:
        """A library fills in what a checkpoint lacks with random numbers."""
        if missing:
            cause = (
                f"the checkpoint of {self.repository.name} leaves {len(missing)} of its backbone's "
                f"tensors uninitialised, such as {min(missing)}"
            )
            raise refusal(cause, "name a model whose checkpoint is complete")
