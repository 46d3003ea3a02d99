"""A pretrained model is known by its content, and nothing doubtful is loaded."""

import json
import socket
import sys

import pytest
import safetensors.torch
import torch

from cltheory_core import InvalidInput, configure, train
from tests.core.encoders.test_pretrained import TRIAL, dinov2, network, photos
from tests.hub import WEIGHTS, as_a_new_machine, timm_model


def refusal(parameters=()):
    with pytest.raises(InvalidInput) as raised:
        train([configure(TRIAL | dict(parameters))], analysers={})
    (problem,) = raised.value.problems
    return str(problem)


def edited(files, name="config.json", **changes):
    return files | {name: json.dumps(json.loads(files[name]) | changes).encode()}


def test_validation_pins_the_commit_and_the_content_without_the_weights(hub):
    commit = hub.push("lab/tiny", timm_model()[1])
    assert configure(TRIAL).parameters["pretrained.revision"] == commit
    asked = len(hub.requests)
    assert len({configure(TRIAL | {"d": d}).parameters["pretrained.sha256"] for d in (4, 8)}) == 1
    assert len(hub.requests) == asked
    assert not any(method == "GET" and WEIGHTS in path for method, path in hub.requests)


def test_the_fingerprint_follows_the_content_and_not_the_commit(hub):
    files = timm_model()[1]
    settings = json.loads(files["config.json"])["pretrained_cfg"] | {"mean": [0.5] * 3}
    versions = [files, files | {"README.md": b"New"}, timm_model(seed=1)[1]]
    versions.append(edited(files, pretrained_cfg=settings))
    commits = [hub.push("lab/tiny", version) for version in versions]
    first, *others = (configure(TRIAL | {"pretrained.revision": c}).fingerprint for c in commits)
    assert [first == other for other in others] == [True, False, False]


def test_another_machine_gets_the_planned_content_after_main_has_moved(hub, monkeypatch, tmp_path):
    hub.push("lab/tiny", timm_model()[1])
    planned, expected = configure(TRIAL), network().features(photos())
    hub.push("lab/tiny", timm_model(seed=1)[1])
    as_a_new_machine(monkeypatch, tmp_path / "worker", hub.url)
    config = configure(planned.parameters)
    assert config.fingerprint == planned.fingerprint != configure(TRIAL).fingerprint
    assert torch.equal(config.encoder.build((3, 24, 30), 4).features(photos()), expected)


def test_a_hub_that_lost_or_changed_the_commit_is_refused(hub, monkeypatch, tmp_path):
    commit = hub.push("lab/tiny", timm_model()[1])
    planned = configure(TRIAL).parameters
    hub.commits["lab/tiny", commit] = timm_model(seed=1)[1]
    as_a_new_machine(monkeypatch, tmp_path / "one", hub.url)
    assert refusal(planned).startswith("pretrained.sha256: lab/tiny at ")
    del hub.commits["lab/tiny", commit]
    as_a_new_machine(monkeypatch, tmp_path / "two", hub.url)
    assert refusal(planned).startswith(f"pretrained.revision: lab/tiny has no revision {commit}")


def test_damaged_weights_are_refused(hub, tmp_path):
    hub.push("lab/tiny", timm_model()[1])
    network()
    (file,) = tmp_path.rglob(WEIGHTS)
    file.resolve().write_bytes(timm_model(seed=1)[1][WEIGHTS])
    assert f"does not have the content that it should; delete {file.resolve()}" in refusal()


def test_the_cache_serves_when_offline_and_nothing_else_does(hub, monkeypatch, tmp_path):
    hub.push("lab/tiny", dinov2()[1])
    (online,) = train([configure(TRIAL)], analysers={})
    as_a_new_machine(monkeypatch, tmp_path / "models")
    (offline,) = train([configure(TRIAL)], analysers={})
    assert (offline.config, offline.measurements) == (online.config, online.measurements)
    assert "lab/other is not in this machine's cache" in refusal({"pretrained.model": "lab/other"})


def test_a_hub_that_does_not_answer_is_given_up_at_once(hub, monkeypatch, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        as_a_new_machine(monkeypatch, tmp_path, f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "cannot be fetched" in refusal()


def test_an_unknown_model_is_asked_for_once_however_many_cells_name_it(hub):
    assert refusal() == refusal({"d": 8})
    assert refusal().startswith("pretrained.model: the hub does not offer lab/tiny; check its name")
    assert len([path for _, path in hub.requests if "lab/tiny" in path]) == 1


@pytest.mark.parametrize("name", ["/etc/passwd", "../up", "./here", "a/b/c", "resnet18", "~/x"])
def test_a_path_is_no_name(hub, name):
    assert "give a name on the hub" in refusal({"pretrained.model": name})
    assert hub.requests == []


def test_a_folder_of_the_same_name_is_not_read(hub, tmp_path, monkeypatch):
    (folder := tmp_path / "lab" / "tiny").mkdir(parents=True)
    for name, content in dinov2()[1].items():
        (folder / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    assert "does not offer" in refusal()


def test_sharded_weights_load_as_one_file_does(hub):
    files = dinov2()[1]
    hub.push("lab/whole", dict(files))
    tensors = safetensors.torch.load(files.pop(WEIGHTS))
    places = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(places.values()):
        files[shard] = safetensors.torch.save({n: tensors[n] for n in places if places[n] == shard})
    index = {f"{WEIGHTS}.index.json": json.dumps({"weight_map": places}).encode()}
    hub.push("lab/tiny", files | index)
    assert torch.equal(network().features(photos()), network(model="lab/whole").features(photos()))


@pytest.mark.parametrize(
    ("make", "lost"), [(timm_model, "layer2.0.bn1.running_var"), (dinov2, "layernorm.weight")]
)
def test_a_checkpoint_that_leaves_weights_uninitialised_is_refused(hub, make, lost):
    files = make()[1]
    tensors = safetensors.torch.load(files[WEIGHTS])
    del tensors[lost]
    if arguments := json.loads(files["config.json"]).get("model_args"):
        files = edited(files, model_args=arguments | {"pretrained_strict": False})
    hub.push("lab/tiny", files | {WEIGHTS: safetensors.torch.save(tensors)})
    assert f"leaves 1 of its backbone's tensors uninitialised, such as {lost}" in refusal()


SPOILT = {
    "has no model.safetensors": lambda files: {
        name.replace(WEIGHTS, "pytorch_model.bin"): content for name, content in files.items()
    },
    "needs code from its repository": lambda files: edited(files, auto_map={"AutoModel": "m.M"}),
    "its type is bert": lambda files: edited(files, model_type="bert"),
    "is not a JSON object": lambda files: files | {"config.json": b"<html>"},
    "does more than resize and normalise": lambda files: edited(
        files, "preprocessor_config.json", rescale_factor=1 / 127.5
    ),
}


@pytest.mark.parametrize(("complaint", "spoil"), SPOILT.items(), ids=SPOILT)
def test_validation_refuses_what_it_cannot_vouch_for(hub, complaint, spoil):
    hub.push("lab/tiny", spoil(dinov2()[1]))
    with pytest.raises(InvalidInput, match=f"pretrained.model: .*{complaint}"):
        configure(TRIAL)


def test_a_kernel_that_the_repository_names_is_not_used(hub):
    hub.push("lab/tiny", edited(dinov2()[1], attn_implementation="lab/kernel"))
    assert network().backbone.layers[1].model.config._attn_implementation == "eager"
    assert not any("lab/kernel" in path for _, path in hub.requests)


def test_vectors_and_a_size_that_the_model_cannot_take_are_refused(hub):
    hub.push("lab/tiny", transformer := dinov2()[1])
    assert "needs grey or colour images" in refusal({"dataset": "gaussian"})
    hub.push("lab/coarse", edited(transformer, patch_size=16))
    too_small = {"pretrained.model": "lab/coarse", "pretrained.input_size": 8}
    assert refusal(too_small).startswith("pretrained.input_size: lab/coarse cannot take images")


@pytest.mark.parametrize("library", ["huggingface_hub", "timm.data"])
def test_a_missing_extra_is_named(hub, monkeypatch, library):
    hub.push("lab/tiny", timm_model()[1])
    monkeypatch.setitem(sys.modules, library, None)
    assert "install cltheory[pretrained]" in refusal()
