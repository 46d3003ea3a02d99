"""Each further family of transformers gives the features that its own head would get."""

import pytest
from torchvision.transforms.functional import to_pil_image

from tests.core.encoders.test_pretrained import (
    CROPPED,
    LAYERS,
    PATCHES,
    assert_agree,
    network,
    photos,
)
from tests.hub import transformers_model


def processor(name, **settings):
    square = {"size": {"height": 16, "width": 16}}
    return {"image_processor_type": f"{name}ImageProcessor"} | square | settings


VIT, BIT = processor("ViT"), processor("Bit", **CROPPED)
CONVNEXT = processor("ConvNext", size=16, crop_pct=0.875)
STAGES = {"hidden_sizes": [32, 32], "depths": [1, 1], "embedding_size": 8}
WINDOWS = {"image_size": 16, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 4}
MODELS = {
    "BeitForImageClassification": (processor("Beit", do_center_crop=False), PATCHES),
    "BitForImageClassification": (BIT, STAGES | {"num_groups": 2}),
    "ConvNextForImageClassification": (CONVNEXT, STAGES | {"num_stages": 2}),
    "ConvNextV2ForImageClassification": (CONVNEXT, STAGES | {"num_stages": 2}),
    "DeiTForImageClassification": (processor("DeiT", size=19, crop_size=16), PATCHES),
    "Dinov2WithRegistersModel": (BIT, PATCHES),
    "DINOv3ViTModel": (processor("DINOv3ViT"), PATCHES),
    "IJepaForImageClassification": (VIT, PATCHES),
    "RegNetForImageClassification": (CONVNEXT, STAGES | {"groups_width": 4}),
    "SiglipModel": (processor("Siglip"), {"vision_config": PATCHES, "text_config": LAYERS}),
    "SwinForImageClassification": (VIT, WINDOWS),
    "Swinv2ForImageClassification": (VIT, WINDOWS),
    "ViTMSNForImageClassification": (VIT, PATCHES),
}


@pytest.mark.parametrize("kind", MODELS)
def test_the_features_are_the_librarys_own(hub, kind):
    from transformers import AutoImageProcessor

    preprocessing, settings = MODELS[kind]
    model, files = transformers_model(kind, preprocessing, **settings)
    hub.push("lab/tiny", files)
    images = [to_pil_image((image * 255).round().byte()) for image in photos()]
    x = AutoImageProcessor.from_pretrained("lab/tiny")(images, return_tensors="pt").pixel_values
    if hasattr(model, "classifier"):
        inputs = []
        model.classifier.register_forward_pre_hook(lambda _, given: inputs.extend(given))
        model(x)
        theirs = inputs[0].flatten(1)
    else:
        theirs = getattr(model, "get_image_features", model)(x).pooler_output
    assert_agree(network().features(photos()), theirs.detach())
