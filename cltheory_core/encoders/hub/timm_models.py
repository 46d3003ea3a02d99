"""A model in timm's format. Its features are what its classifier would get."""

import math
from typing import Any

from torch import Tensor, nn

from cltheory_core.encoders.hub.architecture import Architecture
from cltheory_core.encoders.hub.preprocessing import Recipe
from cltheory_core.encoders.hub.repository import CONFIG, library

_DESCRIPTIVE = ("input_size", "fixed_input_size", "first_conv", "classifier", "label_offset")
_OF_LOADING = ("pretrained", "checkpoint", "cache_dir", "features_only", "device", "dtype")
"""Arguments that could send timm to other weights, or make it lenient."""


class TimmArchitecture(Architecture):
    package = "timm"

    def recipe(self) -> Recipe:
        """As `timm.data.create_transform` has it for evaluation."""
        data = library("timm.data").resolve_data_config(pretrained_cfg=self._settings())
        _, height, width = data["input_size"]
        if height != width or data["crop_mode"] not in ("center", "squash"):
            raise ValueError("its images are padded or not square, which is not supported")
        return Recipe(
            side=height,
            resized=math.floor(height / data["crop_pct"]),
            squash=data["crop_mode"] == "squash",
            interpolation=data["interpolation"],
            mean=tuple(data["mean"]),
            sd=tuple(data["std"]),
            rounding=round,
        )

    def build(self, side: int, weights: dict[str, Tensor] | None) -> nn.Module:
        timm, config = library("timm"), self.repository.document(CONFIG)
        if not timm.is_model(name := config["architecture"]) or not name.isidentifier():
            raise ValueError(f"timm {timm.__version__} has no architecture {name}")
        settings, given = self._settings(), config.get("model_args") or {}
        arguments = {key: value for key, value in given.items() if not key.startswith(_OF_LOADING)}
        described = {key: settings[key] for key in _DESCRIPTIVE if key in settings}
        described["num_classes"] = config.get("num_classes", settings.get("num_classes", 1000))
        if settings.get("fixed_input_size"):  # timm resamples the position embedding to fit.
            arguments["img_size"] = side
        create = timm.models.model_entrypoint(name)
        # With its head, so that timm loads strictly. Without, it would pass over missing tensors.
        arguments |= {"num_classes": described["num_classes"]}
        try:
            model = create(
                pretrained=weights is not None,
                pretrained_cfg=described | {"state_dict": weights},
                **arguments,
            )
        except RuntimeError:
            if weights is not None:
                self.check_complete(self.build(side, None).state_dict().keys() - weights.keys())
            raise
        model.pretrained_cfg.pop("state_dict", None)  # A second copy of the weights.
        model.reset_classifier(0)
        headless: nn.Module = model
        return headless

    def _settings(self) -> dict[str, Any]:
        config = self.repository.document(CONFIG)
        return dict(config.get("pretrained_cfg", config))  # Older ones are flat.
