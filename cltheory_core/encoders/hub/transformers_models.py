"""A model in transformers' format. Only classes that the library itself holds are ever built."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from cltheory_core.encoders.hub.architecture import Architecture
from cltheory_core.encoders.hub.preprocessing import Preprocess, Recipe
from cltheory_core.encoders.hub.repository import CONFIG, PREPROCESSOR, library

# The families whose features are known. Another's pooled output may be anything.
_CLASS_TOKEN = {"deit", "vit", "vit_msn"}
"""Their pooler is a layer that no classifier reads, and that most checkpoints never trained."""
_MEAN_TOKEN = {"ijepa"}
_IMAGE_AND_TEXT = {"clip", "siglip"}
_POOLED = {
    *("beit", "bit", "convnext", "convnextv2", "dinov2", "dinov2_with_registers", "dinov3_vit"),
    *("regnet", "resnet", "swin", "swinv2"),
}
FAMILIES = sorted(_CLASS_TOKEN | _MEAN_TOKEN | _IMAGE_AND_TEXT | _POOLED)
_FILTERS = {2: "bilinear", 3: "bicubic"}  # Pillow's numbers.


class _Features(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self._family = model, model.config.model_type
        vision = model.vision_model if self._family in _IMAGE_AND_TEXT else model
        accepted = inspect.signature(vision.forward).parameters
        self._options = {name: True for name in ("interpolate_pos_encoding",) if name in accepted}

    def forward(self, x: Tensor) -> Tensor:
        run = self.model.get_image_features if self._family in _IMAGE_AND_TEXT else self.model
        output = run(pixel_values=x, **self._options)
        if self._family in _CLASS_TOKEN:
            features: Tensor = output.last_hidden_state[:, 0]
        elif self._family in _MEAN_TOKEN:
            features = output.last_hidden_state.mean(dim=1)
        else:
            features = output.pooler_output.flatten(1)
        return features


class TransformersArchitecture(Architecture):
    package = "transformers"

    def recipe(self) -> Recipe:
        """Read from its image processor, and held against what that does to an image."""
        self._config()
        document = _without_code(self.repository.document(PREPROCESSOR))
        kind = document.get("image_processor_type") or document.get("feature_extractor_type", "")
        kind = kind.replace("FeatureExtractor", "ImageProcessor").removesuffix("Fast")
        lookup = library("transformers.models.auto.image_processing_auto")
        if (found := lookup.get_image_processor_class_from_name(kind)) is None:
            raise ValueError(f"transformers has no image processor {kind!r}")
        processor = found.from_dict(document)
        recipe = _recipe(processor)
        _check_agreement(recipe, processor)
        return recipe

    def build(self, side: int, weights: dict[str, Tensor] | None) -> nn.Module:
        config = self._config()
        family = library("transformers").MODEL_MAPPING[type(config)]
        unpooled = config.model_type in _CLASS_TOKEN | _MEAN_TOKEN
        accepted = inspect.signature(family).parameters
        options = {name: False for name in ("add_pooling_layer",) if unpooled and name in accepted}
        if weights is None:
            return _Features(family(config, **options).float())
        model, report = family.from_pretrained(
            None,
            config=config,
            state_dict=weights,
            dtype=torch.float32,
            output_loading_info=True,
            **options,
        )
        self.check_complete([n for n in report["missing_keys"] if "num_batches_tracked" not in n])
        return _Features(model)

    def _config(self) -> Any:
        document = _without_code(self.repository.document(CONFIG))
        if (family := document.get("model_type")) not in FAMILIES:
            raise ValueError(f"its type is {family}, and not one of {', '.join(FAMILIES)}")
        # Plain attention runs on every device and under vmap.
        settings = library("transformers").CONFIG_MAPPING[family]
        return settings.from_dict(document, attn_implementation="eager")


def _without_code(document: dict[str, Any]) -> dict[str, Any]:
    """An "implementation" only chooses a kernel, and may name one that would be downloaded."""
    if "auto_map" in document:
        raise ValueError("it needs code from its repository, which is never run")
    if document.get("quantization_config"):
        raise ValueError("it is quantised")
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in document.items()
        if "_implementation" not in key
    }


def _recipe(processor: Any) -> Recipe:
    shorter = processor.size.get("shortest_edge")
    side = resized = shorter or processor.size.get("height")
    squash = not shorter
    if share := getattr(processor, "crop_pct", None):  # ConvNeXt's, which crops only below 384.
        resized, squash = (int(side / share), False) if side < 384 else (side, True)
    elif processor.do_center_crop:
        side = processor.crop_size.get("height")
    resample = getattr(processor.resample, "value", processor.resample)
    return Recipe(
        side=side,
        resized=resized,
        squash=squash,
        interpolation=_FILTERS.get(resample, str(resample)),
        mean=tuple(processor.image_mean) if processor.do_normalize else (0.0, 0.0, 0.0),
        sd=tuple(processor.image_std) if processor.do_normalize else (1.0, 1.0, 1.0),
    )


def _check_agreement(recipe: Recipe, processor: Any) -> None:
    """To within the rounding of bytes. Mid-tones, because only bytes clip between two passes."""
    generator = torch.Generator().manual_seed(0)
    image = torch.randint(64, 192, (3, 12, 18), generator=generator, dtype=torch.uint8)
    theirs = processor(image, return_tensors="pt")["pixel_values"]
    ours = Preprocess(recipe)(image[None] / 255)
    if ours.shape != theirs.shape or (ours - theirs).abs().max() * min(recipe.sd) > 2 / 255:
        raise ValueError(f"its {type(processor).__name__} does more than resize and normalise")
