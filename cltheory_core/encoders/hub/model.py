"""A model of either library, checked as far as it can be without its weights."""

import contextlib
import functools
import math
import time
from collections.abc import Iterator

import torch
from torch import nn

from cltheory_core.encoders.hub.architecture import Architecture
from cltheory_core.encoders.hub.preprocessing import Preprocess
from cltheory_core.encoders.hub.repository import CONFIG, Repository, find, refusal
from cltheory_core.encoders.hub.timm_models import TimmArchitecture
from cltheory_core.encoders.hub.transformers_models import TransformersArchitecture
from cltheory_core.problems import InvalidInput, Problem

_SECONDS_OF_A_REFUSAL = 20


class Model:
    """Raises `InvalidInput`. Get one from `inspected`."""

    def __init__(self, repository: Repository, side: int | None) -> None:
        of_timm = "architecture" in repository.document(CONFIG)
        kind: type[Architecture] = TimmArchitecture if of_timm else TransformersArchitecture
        self.repository, self.architecture = repository, kind(repository)
        with self._refusing("cannot be used"), torch.device("cpu"):
            self.recipe = self.architecture.recipe().at(side)
        what = f"cannot take images of side {side}" if side else "cannot be used"
        with self._refusing(what, "input_size" if side else "model"), torch.device("meta"):
            layers = self.architecture.build(self.recipe.side, None).eval()
            _, features = layers(torch.empty(1, 3, self.recipe.side, self.recipe.side)).shape
        self.features = int(features)
        self.weight_count = sum(weight.numel() for weight in layers.parameters())

    def layers(self, *, trained: bool) -> nn.Module:
        """From images in [0, 1] to features. Random weights come from torch's global stream."""
        weights = self.repository.weights() if trained else None
        with self._refusing("cannot be loaded"):
            built = self.architecture.build(self.recipe.side, weights)
        return nn.Sequential(Preprocess(self.recipe), built)

    @contextlib.contextmanager
    def _refusing(self, what: str, option: str = "model") -> Iterator[None]:
        """The documents are a stranger's, and the libraries reject them in many ways."""
        try:
            yield
        except (InvalidInput, MemoryError):
            raise
        except Exception as error:
            why = " ".join(str(error).split())[:300] or type(error).__name__
            fix = "name another model" if option == "model" else "give another, or leave it out"
            raise refusal(f"{self.repository.name} {what}: {why}", fix, option) from error


def inspected(name: str, revision: str, sha256: str, side: int | None) -> Model:
    """Raises `InvalidInput`, also if the content is not that which `sha256` asks for.

    A refusal stands for a moment, or a hub that hangs would cost a time-out for each cell.
    """
    if _outcome(name, revision, sha256, side)[1] < time.monotonic():
        _outcome.cache_clear()
    if isinstance(found := _outcome(name, revision, sha256, side)[0], Model):
        return found
    raise InvalidInput(*found)


@functools.lru_cache(maxsize=256)
def _outcome(
    name: str, revision: str, sha256: str, side: int | None
) -> tuple[Model | tuple[Problem, ...], float]:
    """The model or why it is refused, and until when that holds."""
    try:
        if sha256 not in ("", (repository := find(name, revision)).sha256):
            cause = f"{name} at {revision} has the content {repository.sha256} here"
            fix = "name the revision that has the content asked for, or clear a damaged cache"
            raise refusal(cause, fix, "sha256")
        # Draws nothing from the global stream, or a process's first trial would differ.
        with torch.random.fork_rng(devices=[]):
            return Model(repository, side), math.inf
    except InvalidInput as error:
        return error.problems, time.monotonic() + _SECONDS_OF_A_REFUSAL
