"""A pretrained encoder gives its library's own features, and nothing ever changes them."""

import copy
import json

import pytest
import safetensors.torch
import torch
from torch.nn.functional import interpolate
from torchvision.transforms.functional import to_pil_image

from cltheory_core import InvalidInput, configure, train
from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.encoders import frozen
from cltheory_core.encoders.pretrained import Pretrained
from cltheory_core.training.footprint import footprint
from cltheory_core.training.member import analyse_stored
from cltheory_core.training.snapshot import Snapshot
from cltheory_core.training.trainer import PackTrainer
from tests.hub import WEIGHTS, as_a_new_machine, forget_lookups, timm_model, transformers_model

CPU = torch.device("cpu")
TRIAL = {"dataset": "digits", "encoder": "pretrained", "pretrained.model": "lab/tiny"}
TRIAL |= {"d": 4, "N": 16, "steps": 3}
ALIGNMENT = {"alignment": {"samples": 64}}
LAYERS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
PATCHES = LAYERS | {"image_size": 16, "patch_size": 4}
CROPPED = {"size": {"shortest_edge": 19}, "crop_size": {"height": 16, "width": 16}, "resample": 3}
VIT = {"embed_dim": 8, "depth": 1, "num_heads": 2, "patch_size": 4, "img_size": 16}


def dinov2():
    processor = {"image_processor_type": "BitImageProcessor"} | CROPPED
    return transformers_model("Dinov2Model", processor, **PATCHES)


def vit():
    """As old repositories have it, with a classifier and no pooler."""
    processor = {"feature_extractor_type": "ViTFeatureExtractor", "size": 16, "resample": 2}
    return transformers_model("ViTForImageClassification", processor, **PATCHES)


def resnet():
    processor = {"image_processor_type": "ConvNextImageProcessor", "size": 16, "crop_pct": 0.875}
    stages = {"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1]}
    return transformers_model("ResNetForImageClassification", processor, **stages)


def clip():
    processor = {"image_processor_type": "CLIPImageProcessor"} | CROPPED
    towers = {"vision_config": PATCHES, "text_config": LAYERS, "projection_dim": 6}
    return transformers_model("CLIPModel", processor, **towers)


def photos(height=24, width=30):
    """Smooth, and exactly representable in bytes."""
    coarse = torch.rand(3, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    return (interpolate(coarse, (height, width), mode="bilinear") * 255).round() / 255


def network(**options):
    return Pretrained(**{"model": "lab/tiny"} | options).build((3, 24, 30), 4)


def timms_own_features(model, images):
    import timm

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = torch.stack([transform(to_pil_image((image * 255).round().byte())) for image in images])
    return model.eval().forward_head(model.forward_features(x), pre_logits=True).detach()


def assert_agree(ours, theirs):
    """Their pipelines round to bytes. The error must be small beside what tells images apart."""
    assert (ours - theirs).norm() < 0.03 * (theirs - theirs.mean(dim=0)).norm()


@pytest.mark.parametrize("options", [{}, {"architecture": "vit_tiny_patch16_224", **VIT}])
def test_the_features_are_those_that_timm_gives_its_classifier(hub, options):
    model, files = timm_model(**options)
    hub.push("lab/tiny", files)
    model.pretrained_cfg = json.loads(files["config.json"])["pretrained_cfg"]
    assert_agree(network().features(photos()), timms_own_features(model, photos()))


@pytest.mark.parametrize(
    ("make", "features"),
    [
        (dinov2, lambda model, x: model(x).pooler_output),
        (vit, lambda model, x: model.vit(x).last_hidden_state[:, 0]),
        (resnet, lambda model, x: model.resnet(x).pooler_output.flatten(1)),
        (clip, lambda model, x: model.get_image_features(x).pooler_output),
    ],
)
def test_the_features_are_those_of_transformers_own_pipeline(hub, make, features):
    from transformers import AutoImageProcessor

    model, files = make()
    hub.push("lab/tiny", files)
    ours = network().features(photos())
    images = [to_pil_image((image * 255).round().byte()) for image in photos()]
    x = AutoImageProcessor.from_pretrained("lab/tiny")(images, return_tensors="pt").pixel_values
    assert_agree(ours, features(model, x).detach())
    assert network(input_size=24).features(photos()).shape == ours.shape


def test_the_real_resnet_18_gives_timms_own_features(monkeypatch, tmp_path, request):
    import timm
    from huggingface_hub import constants

    request.addfinalizer(forget_lookups)
    as_a_new_machine(monkeypatch, tmp_path, constants.ENDPOINT)
    try:
        encoder = Pretrained(model="timm/resnet18.a1_in1k").pinned()
    except InvalidInput as error:
        if "cannot be fetched" in str(error) or "does not offer" in str(error):
            pytest.skip(f"the hub is out of reach: {error}")
        raise
    images = photos(235, 250)  # At this size nothing is resized, so nothing is rounded to bytes.
    ours = encoder.build((3, 235, 250), 4).features(images)
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    torch.testing.assert_close(ours, timms_own_features(model, images), atol=1e-4, rtol=1e-4)


def test_grey_is_colour_with_three_equal_channels_and_the_datas_moments_stay_out(hub):
    hub.push("lab/tiny", timm_model()[1])
    (result,) = train([configure(TRIAL | {"steps": 0})], analysers={})
    grey = photos(8, 8)[:, :1]
    expected = network().features(grey.repeat(1, 3, 1, 1))
    torch.testing.assert_close(result.network.features(grey), expected)


def test_the_input_size_keeps_the_share_of_the_image_and_resamples_positions(hub):
    hub.push("lab/tiny", timm_model(architecture="vit_tiny_patch16_224", **VIT)[1])
    preprocess, model = network(input_size=32).backbone.layers
    assert (preprocess.recipe.resized, model.pos_embed.shape[1]) == (38, 1 + 8 * 8)
    assert preprocess(photos()).shape == (3, 3, 32, 32)


def test_a_batch_in_pieces_gives_the_same_features(hub, monkeypatch):
    hub.push("lab/tiny", timm_model()[1])
    whole = network().train().features(photos())
    monkeypatch.setitem(frozen._PIXELS_PER_PASS, "cpu", 2 * 16**2)
    torch.testing.assert_close(network().train().features(photos()), whole)


@pytest.mark.parametrize("objective", ["infonce", "byol"])
def test_neither_training_nor_calibration_touches_the_backbone(hub, objective):
    model, files = timm_model()
    hub.push("lab/tiny", files)
    recipe = {"projector": "mlp", "projector_width": 8, "weight_decay": 0.1, "objective": objective}
    trainer = PackTrainer([configure(TRIAL | recipe)], analysers_named(ALIGNMENT), CPU)
    learner = trainer.members[0].learner
    before = copy.deepcopy(learner.network.projector.state_dict())
    list(trainer.run())
    backbones = [one for one in learner.modules() if isinstance(one, frozen.Frozen)]
    assert len(backbones) == (2 if objective == "byol" else 1)
    for backbone in backbones:
        for name, tensor in backbone.layers[1].state_dict().items():
            assert torch.equal(tensor, model.state_dict()[name]), name
        assert not any(layer.training for layer in backbone.layers.modules())
        assert all(weight.grad is None for weight in backbone.parameters())
    after = learner.network.projector.state_dict()
    assert not any(torch.equal(before[name], after[name]) for name in before)
    assert after["1.num_batches_tracked"] == 16  # The projector's own statistics were calibrated.


@pytest.mark.parametrize("weights", ["pretrained", "random"])
def test_checkpoints_and_stored_weights_need_no_pretrained_backbone(hub, weights):
    hub.push("lab/tiny", timm_model()[1])
    config = configure(TRIAL | {"pretrained.weights": weights})
    analysers = analysers_named(ALIGNMENT)
    first, second = (PackTrainer([config], analysers, CPU) for _ in range(2))
    for _ in first.run():
        if first.step == 2:
            second.restore([Snapshot.from_bytes(first.snapshot(0).to_bytes())])
    list(second.run())
    state = safetensors.torch.load(safetensors.torch.save(first.members[0].learner.state_dict()))
    assert any("backbone" in name for name in state) == (weights == "random")
    again = analyse_stored(config, state, analysers, config.dataset.open(CPU))
    assert second.members[0].measurements == first.members[0].measurements
    assert again.measurements
    assert set(again.measurements) < set(first.members[0].measurements)


def test_random_weights_follow_the_seed_and_download_nothing(hub):
    hub.push("lab/tiny", timm_model()[1])
    control = TRIAL | {"pretrained.weights": "random", "steps": 0}
    one, same, other = train([configure(control, seed=seed) for seed in (0, 0, 1)], analysers={})
    assert not any(method == "GET" and WEIGHTS in path for method, path in hub.requests)
    (trained,) = train([configure(TRIAL | {"steps": 0})], analysers={})
    expected, *others = (r.network.features(photos()) for r in (one, same, other, trained))
    assert [torch.equal(expected, found) for found in others] == [True, False, False]
    assert torch.equal(one.network.projector[0].weight, trained.network.projector[0].weight)


@pytest.mark.parametrize("make", [timm_model, dinov2])
def test_a_searchs_seeds_keep_their_own_backbones_under_vmap(hub, make):
    hub.push("lab/tiny", make()[1])
    configs = [configure(TRIAL | {"pretrained.weights": "random"}, seed=seed) for seed in (0, 1)]
    trainer = PackTrainer(configs, [], CPU)
    list(trainer.run())
    for member, alone in zip(trainer.members, train(configs, analysers={}), strict=True):
        values = [m.value for m in member.measurements]
        assert values == pytest.approx([m.value for m in alone.measurements], rel=1e-3, abs=1e-6)


def test_a_trial_is_sized_without_the_activations_that_no_backward_pass_needs(hub):
    hub.push("lab/tiny", timm_model()[1])
    small, large = (configure(TRIAL | {"pretrained.input_size": side}) for side in (16, 512))
    assert footprint(small).bytes == footprint(large).bytes
    with pytest.raises(InvalidInput, match="use d: 8"):
        configure(TRIAL | {"projector": "none"})
