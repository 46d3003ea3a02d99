import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cltheory_core import InvalidInput
from cltheory_core.data.arrays import ClassSizes
from cltheory_core.data.base import DataInfo
from cltheory_core.data.user import LazyArrays
from cltheory_service.cluster.resources import Node, Resources, slots
from tests.doubles import plan
from tests.hub import timm_model

CLEAN = "name: a\nparameters:\n  temperature: [0.001, 0.5]\n  N: 128\n  objective: infonce\n"


def cells(document, *names):
    trials = plan({"seeds": 1} | document).trials
    return sorted(tuple(trial.parameters.get(name) for name in names) for trial in trials)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("0.001", "1e-3").replace("128", "128.0").encode(),
        CLEAN.replace("128", '"128"').replace("infonce", "InfoNCE").encode(),
        CLEAN.replace("[0.001, 0.5]", "{values: [0.001, 0.5]}")
        .replace("128", "{value: 128}")
        .encode(),
        CLEAN.replace("N:", "batch_size:").encode(),
        CLEAN.replace("  N: 128\n", "  <<: &shared {N: 128}\n").encode(),
        json.dumps({"parameters": {"temperature": [1e-3, 0.5]}}, indent="\t").encode(),
    ],
)
def test_a_spec_saved_another_way_gives_the_same_trials(content):
    assert plan(content).trials == plan(CLEAN.encode()).trials


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"parameters:\n  d: 8\n  d: 16\n", "line 3.*duplicate key"),
        (b'{"parameters": {\n"d": 8,\n"d": 16}}', "line 3.*duplicate key"),
        (b"parameters:\n  <<: {N: 4}\n  d: 8\n  d: 16\n", "line 4.*duplicate key"),
        (
            b"a: &a " + b"x" * 9999 + b"\nb: &b [" + b"*a," * 70 + b"]\nc: [" + b"*b," * 70 + b"]",
            "expands",
        ),
        (b"parameters:\n\td: 8\n", "line 2.*use spaces"),
        (b"name: caf\xe9\n", "line 1 is not UTF-8"),
        (b"parameters: {temperature: .nan}", "parameters.temperature: nan"),
        (b"parameters: !!python/object/apply:os.getcwd []", "line 1"),
        (b"# What curl -d leaves.name: a", "is empty.*--data-binary"),
        (b"[1]", "spec: .*use a mapping"),
        (b"%YAML 1.3\n---\na: 1", "neither JSON nor YAML"),
        (b"parameters: {d: 0x" + b"f" * 5000 + b"}", "parameters.d: is too large"),
        (b"[" * 5000 + b"]" * 5000, "deeper"),
        (b"a: &a [*a]", "deeper"),
        (
            b"k0: &k0 [1]\n"
            + b"".join(b"k%d: &k%d [%s]\n" % (i + 1, i + 1, b"*k%d," % i * 9) for i in range(9)),
            "expands to over",
        ),
        (
            b"k0: &k0 {a: 1}\n"
            + b"".join(
                b"k%d: &k%d {<<: [%s]}\n" % (i + 1, i + 1, b"*k%d," % i * 9) for i in range(12)
            ),
            "expands to over",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_spec_is_refused_with_its_cause(content, message):
    with pytest.raises(InvalidInput, match=message):
        plan(content)


def test_the_five_axes_are_enough():
    axes = {
        "objective": "infonce",
        "temperature": 0.2,
        "augmentation_strength": 0.1,
        "d": 8,
        "N": 16,
    }
    trials = plan({"parameters": axes}).trials
    assert [trial.seed for trial in trials] == [0, 1, 2]
    assert axes.items() <= trials[0].parameters.items()
    assert set(trials[0].analysers) == {
        *("alignment", "eta2", "finite_batch", "gaussian_model", "gaussianity", "spectrum"),
        "information",
    }


def test_an_option_that_a_part_lacks_is_dropped_and_the_duplicates_merge():
    document = {"parameters": {"encoder": ["linear", "mlp"], "mlp.width": [64, 128, 128.0]}}
    assert cells(document, "encoder", "mlp.width") == [("linear", None), ("mlp", 64), ("mlp", 128)]


def test_a_parts_own_name_outranks_its_kind():
    parameters = {
        "dataset": "digits",
        "encoder": ["cnn", "mlp"],
        "encoder.width": 8,
        "mlp.width": 99,
    }
    found = cells({"parameters": parameters}, "encoder", "cnn.width", "mlp.width")
    assert found == [("cnn", 8, None), ("mlp", None, 99)]


def test_overrides_match_defaults_outrank_any_spelling_and_apply_in_order():
    document = {
        "parameters": {"d": [8, 16, 32], "mlp.width": 100},
        "overrides": [
            {"when": {"encoder": "mlp", "d": [16, "32"]}, "set": {"encoder.width": 200}},
            {"when": {"mlp.width": 200, "d": 32}, "set": {"N": 4}},
        ],
    }
    assert cells(document, "d", "mlp.width", "N") == [(8, 100, 128), (16, 200, 128), (32, 200, 4)]


def test_an_override_can_mend_parts_that_would_clash():
    document = {
        "parameters": {"encoder": ["cnn", "mlp"]},
        "overrides": [{"when": {"encoder": "cnn"}, "set": {"dataset": "digits"}}],
    }
    assert cells(document, "encoder", "dataset") == [("cnn", "digits"), ("mlp", "gaussian")]


def test_what_may_mislead_gets_a_warning():
    parameters = {"dataset": "digits", "encoder": "linear", "d": 65, "N": [32, 128]}
    planned = plan({"parameters": parameters, "seeds": [7]})
    assert ["finite_batch" in trial.analysers for trial in planned.trials] == [True, False]
    expected = ("64 dimensions", "finite_batch: left out of 1 of 2", "one seed")
    assert all(words in warning for words, warning in zip(expected, planned.warnings, strict=True))


@given(
    st.sets(st.sampled_from([0.1, 0.2, 0.5, 1.0]), min_size=1),
    st.sets(st.sampled_from([4, 8, 16]), min_size=1),
    st.integers(1, 40),
    st.integers(1, 64),
)
def test_packs_hold_each_trial_once_share_a_shape_and_fill_the_slots(temperatures, ds, seeds, cpus):
    document = {"parameters": {"temperature": [*temperatures], "d": [*ds]}, "seeds": seeds}
    trials = plan(document, [Node(cpu=cpus, gpu=0)]).trials
    found = sorted((t.parameters["temperature"], t.parameters["d"], t.seed) for t in trials)
    assert found == sorted((t, d, s) for t in temperatures for d in ds for s in range(seeds))
    packs = {trial.pack for trial in trials}
    assert len({(trial.pack, trial.parameters["d"]) for trial in trials}) == len(packs)
    assert len(packs) >= min(cpus, len(trials))


@pytest.mark.parametrize(
    ("parameters", "gpus", "packs"),
    [
        ({}, 0, 1),
        ({"N": 65_536, "steps": 1}, 0, 4),
        ({"steps": 100_000}, 0, 4),
        ({"dataset": "digits"}, 0, 4),
        ({"dataset": "digits"}, 1, 1),
    ],
    ids=["small", "much memory", "long", "cnn on a CPU", "cnn on a GPU"],
)
def test_packs_split_where_packing_would_cost(parameters, gpus, packs):
    document = {"parameters": parameters, "seeds": 4, "resources": {"gpu": gpus}}
    planned = plan(document, [Node(cpu=1, gpu=gpus)])
    assert len({trial.pack for trial in planned.trials}) == packs


def test_learning_rates_and_weight_decays_share_a_pack_in_order():
    parameters = {
        "learning_rate": [0.1, 0.001, 0.01],
        "weight_decay": [0.1, 0],
        "encoder": "linear",
    }
    trials = plan({"parameters": parameters, "seeds": 2}, [Node(cpu=1, gpu=0)]).trials
    assert {trial.pack for trial in trials} == {0}
    settings = [(t.parameters["learning_rate"], t.parameters["weight_decay"]) for t in trials]
    assert (len(settings), settings) == (12, sorted(settings))


def test_slots_count_whole_packs_on_each_node_and_each_gpu():
    nodes = [Node(cpu=16, gpu=2), Node(cpu=3, gpu=0)]
    assert slots(nodes, Resources(cpu=2, gpu=0)) == 9
    assert slots(nodes, Resources(cpu=1, gpu=0.4)) == 4
    assert slots(nodes, Resources(cpu=0.1, gpu=0.1)) == 20


@pytest.mark.parametrize("path", sorted(Path("examples").glob("*.yaml")), ids=str)
def test_every_example_is_valid(path, hub):
    stand_in = LazyArrays(
        DataInfo((3, 32, 32), 10, 10_000, 2_000, "0" * 64),
        load=None,
        class_sizes=ClassSizes((1000,) * 10, (200,) * 10),
    )
    for name, d in {"facebook/dinov2-small": 384, "timm/resnet34.tv_in1k": 512}.items():
        if name in path.read_text():
            hub.push(name, timm_model(channels=[4, 4, 8, d], stem_width=8)[1])
    table = LazyArrays(DataInfo((10,), None, 3342, 835, "1" * 64, regression=True), None, None)
    uploads = {"cifar10_subset": stand_in, "cifar10_sketches": stand_in}
    planned = plan(path.read_bytes(), datasets=uploads | {"abalone": table, "abalone_70": table})
    assert planned.trials
    of_views = "{}'s views are training samples, so no measurement of views is held out".format
    expected = {
        "gupa-augmentations": [
            "training has a clean anchor, but only `allocation` measures such pairs"
        ],
        "information": [
            "d = 32 is more than the 20 dimensions of the input, "
            "so the theory's predictions in d do not apply"
        ],
        "contexture-128": [of_views("knn")],
        "contexture-channel": [
            "d = 4 is more than the 2 dimensions of the input, "
            "so the theory's predictions in d do not apply"
        ],
        "contexture-contexts": [
            *map(of_views, ("knn", "rbf", "same_label")),
            "analysers.exact_span",
        ],
        "contexture-width": [of_views("knn")],
        "nce-neural": ["uniform noise fills a box, so misses part of gaussian_mixture's support"],
        "objectives": ["analysers.posterior"],
        "pretrained-shift": ["one seed gives no intervals"],
        "vje-resnet18": [
            "second_probability makes the two views differ, and single-view metrics use the first"
        ],
        "pretrained": ["one seed gives no intervals"],
    }
    assert [one.partition(":")[0] for one in planned.warnings] == expected.get(path.stem, [])
