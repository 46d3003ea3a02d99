"""A frozen model from a Hugging Face hub."""

import re
from importlib.metadata import version
from typing import Literal, Self

import torch
from pydantic import Field, field_validator
from torch import nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.encoders.frozen import Frozen, Outline
from cltheory_core.encoders.hub.model import Model, inspected
from cltheory_core.part import register

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*"


@register
class Pretrained(Encoder):
    """A frozen image model from timm or transformers, with its own resize and normalisation.

    Only the projector trains. It has one hidden ReLU layer, as wide as the features. This needs the
    optional extra `cltheory[pretrained]`.
    """

    name = "pretrained"
    may_have_batch_norm = False  # Its own stays frozen.
    takes_raw_inputs = True
    locators = frozenset({"revision"})
    filled_in = frozenset({"revision", "sha256"})

    model: str = Field("timm/resnet18.a1_in1k", max_length=200)
    """The model's name on the Hugging Face hub."""
    revision: str = Field("main", max_length=200)
    """A branch, tag or commit. A trial stores the commit."""
    sha256: str = Field("", pattern="^([0-9a-f]{64})?$")
    """The hash of the model's weights, architecture and preprocessing. cltheory fills it in. If you
    give it, a model with any other hash is rejected."""
    input_size: int | None = Field(None, ge=8, le=2048)
    """Side in pixels of the square that the model sees. The default is the model's own size."""
    weights: Literal["pretrained", "random"] = "pretrained"
    """`random` is a baseline with the same architecture and preprocessing. Its weights are
    initialised by the model's library from the trial's seed, and are also frozen."""

    @field_validator("model")
    @classmethod
    def _is_a_hub_name(cls, model: str) -> str:
        if not re.fullmatch(f"{_NAME}/{_NAME}", model):
            raise ValueError("give a name on the hub, such as facebook/dinov2-small, not a path")
        return model

    @field_validator("revision")
    @classmethod
    def _is_a_git_name(cls, revision: str) -> str:
        if not re.fullmatch(f"{_NAME}(/{_NAME})*", revision):
            raise ValueError("give a branch, a tag or a commit")
        return revision

    def pinned(self) -> Self:
        found = self._inspected().repository
        return self.model_copy(update={"revision": found.commit, "sha256": found.sha256})

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        model = self._inspected()
        if torch.get_default_device().type == "meta":
            backbone: nn.Module = Outline(model.weight_count, model.features)
        else:
            backbone = self._backbone(model)
        width = model.features
        projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, d))
        return Network(backbone, projector)

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return self._inspected().features

    def needs(self, data: DataInfo) -> str | None:
        return None if data.is_image and data.shape[0] in (1, 3) else "grey or colour images"

    def capturable(self) -> bool:
        return False  # Other people's models may do anything in a forward pass.

    def packable(self, device_type: str) -> bool:
        return False  # Each member would hold a copy of the backbone, and gain nothing by it.

    def versions(self) -> dict[str, str]:
        package = self._inspected().architecture.package
        return {package: version(package)}

    def _inspected(self) -> Model:
        return inspected(self.model, self.revision, self.sha256, self.input_size)

    def _backbone(self, model: Model) -> Frozen:
        """It takes one number from the global stream, however many its library draws."""
        seed, trained = int(torch.randint(1 << 62, ())), self.weights == "pretrained"
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            # Random weights are stored: another release of the library might draw others.
            return Frozen(model.layers(trained=trained), model.recipe.side, stored=not trained)
