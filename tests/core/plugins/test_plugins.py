"""A plug-in's parts work as ours do, are known by their version, and fail alone."""

import re

import numpy as np
import pytest
import torch

from cltheory_core import Batch, InvalidInput, Network, configure, load_network, train
from cltheory_core.configuration.analysers import analysers_named, default_choices
from cltheory_core.part import BUILT_IN, Part
from cltheory_core.registry import parts, plugin_faults
from cltheory_core.training.learners import build_learner
from cltheory_core.training.weights import weights_file
from tests.plugins import EVERY_KIND, EXAMPLE, PARTS, USING_ALL

CPU = torch.device("cpu")
SMALL = {"dataset.dim": 16, "d": 4, "N": 16, "steps": 60, "learning_rate": 0.02}


def refusal(parameters):
    with pytest.raises(InvalidInput) as raised:
        configure(parameters)
    return str(raised.value)


def test_the_manual_lists_the_example_as_it_is():
    manual = (EXAMPLE.parents[1] / "docs" / "extending.md").read_text()
    for name, language in {"cltheory_spectral.py": "python", "pyproject.toml": "toml"}.items():
        assert f"```{language}\n{(EXAMPLE / name).read_text()}```" in manual


def test_the_examples_loss_is_its_formula(site):
    site.install("example", (EXAMPLE / "cltheory_spectral.py").read_text(), spectral="Spectral")
    config = configure({"objective": "spectral", "spectral.repulsion": 0.5})
    learner = config.objective.build(Network(torch.nn.Identity(), torch.nn.Identity()), 3, None)
    a, b = z = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    views = [a[i] @ b[i] for i in range(5)]
    strangers = [(a[i] @ b[j]) ** 2 for i in range(5) for j in range(5) if i != j]
    expected = -2 * np.mean(views) + 0.5 * np.mean(strangers)
    assert float(learner(Batch(z, None, None))["train.loss"]) == pytest.approx(expected, rel=1e-5)


def test_parts_of_every_kind_train_and_are_measured(site):
    site.install("lab-parts", EVERY_KIND, **PARTS)
    config = configure(USING_ALL | SMALL | {"pull.stiffness": 30})
    (result,) = train([config], analysers={"length": {"samples": 256}})
    assert result.control["mean_length"] != pytest.approx(1, abs=0.15)
    assert result.metrics["mean_length"] == pytest.approx(1, abs=0.15)
    assert result.metrics["train.distance"] > 0
    assert config.versions["lab-parts"].startswith("1.0+src.")
    assert configure(config.parameters).fingerprint == config.fingerprint
    assert not config.packable("cpu")
    assert "length" not in default_choices()


def test_a_stored_data_set_is_known_by_its_content_too(site, npz, images):
    source = '''
        import functools
        class Photos(StoredDataset):
            """A lab's own."""
            def arrays(self):
                return _read()
        _read = functools.cache(lambda: load_npz({!r}))
    '''
    fingerprints = set()
    for arrays in (images, images | {"y_test": images["y_test"][::-1]}):
        site.install("lab-photos", source.format(str(npz(**arrays))), photos="Photos")
        config = configure({"dataset": "photos", "N": 16, "steps": 2, "cnn.width": 2})
        fingerprints.add(config.fingerprint)
    assert len(fingerprints) == 2
    assert 0 < train([config], analysers={"probe": {}})[0].metrics["knn_accuracy"] <= 1


def test_the_version_is_in_the_fingerprint_of_just_the_trials_that_use_it(site):
    def fingerprints():
        return [configure({kind: name}).fingerprint for kind, name in USING_ALL.items()]

    plain = configure({}).fingerprint
    site.install("lab-parts", EVERY_KIND, **PARTS)
    first = fingerprints()
    site.restart()
    assert fingerprints() == first
    site.install("lab-parts", EVERY_KIND, version="1.1", **PARTS)
    assert set(fingerprints()).isdisjoint(first)
    assert configure({}).fingerprint == plain


def test_an_edit_under_one_version_is_a_new_version(site):
    packages = []
    for source in (EVERY_KIND, EVERY_KIND, EVERY_KIND.replace("distance + ", "2 * distance + ")):
        site.install("lab-parts", source, **PARTS)
        packages.append(configure({"objective": "pull"}).parameters["pull.package"])
    assert packages[0] == packages[1] != packages[2]
    assert packages[0].startswith("lab-parts==1.0+src.")


def test_a_default_that_is_written_as_an_integer_is_stored_as_a_given_value_is(site):
    site.install("lab-parts", EVERY_KIND, **PARTS)
    left, given = (configure({"objective": "pull"} | p) for p in ({}, {"pull.stiffness": 1}))
    assert repr(left.parameters) == repr(given.parameters)


def test_a_machine_with_another_version_or_with_none_refuses(site):
    site.install("lab-parts", EVERY_KIND, **PARTS)
    planned = {kind: configure({kind: name}).parameters for kind, name in USING_ALL.items()}
    analysers = {"length": analysers_named({"length": {}})[0].model_dump(mode="json")}

    def assert_refused(complaint):
        for parameters in planned.values():
            assert all(words in refusal(parameters) for words in ("lab-parts==1.0", complaint))
        with pytest.raises(
            InvalidInput, match=rf"analysers.length(?=.*lab-parts==1.0).*{complaint}"
        ):
            analysers_named(analysers)

    site.install("lab-parts", EVERY_KIND, version="1.1", **PARTS)
    assert_refused("this machine has lab-parts==1.1")
    site.uninstall("lab-parts")
    assert_refused("is not installed on this machine")


def changed(old, new):
    assert old in EVERY_KIND
    return EVERY_KIND.replace(old, new)


BROKEN = {
    "raised ModuleNotFoundError": ("pull", "import no_such_module"),
    "raised SyntaxError": ("pull", "def ("),
    "raised SystemExit": ("pull", "raise SystemExit(1)"),
    "raised AttributeError": ("pull", ""),
    "it is no class of objective": ("pull", "Pull = 3"),
    "does not define build": ("pull", changed("build(self, network", "make(self, network")),
    "does not define meaning_of_n": ("pull", changed(", meaning_of_n =", " =")),
    "has no docstring": ("mask", changed('"""Sets each', '# """Sets each')),
    "stiffness has no default": ("pull", changed("stiffness: float = 1", "stiffness: float")),
    "width has no description": ("squashed", changed('"""Units in it."""', "")),
    "stiffness is not a number": ("pull", changed("float = 1", "list[int] = [1]")),
    "name of its option N": ("pull", changed("stiffness: float", "N: float")),
    "name of its option package": ("squashed", changed("width: int", "package: int")),
    "greater than or equal to 1": ("squashed", changed("Field(8,", "Field(0,")),
    "name of its metric norm_cv": ("length", changed('Metric("mean_length"', 'Metric("norm_cv"')),
    "name of its metric steps": ("length", changed('Metric("mean_length"', 'Metric("steps"')),
    "name of its metric train.alignment": ("pull", changed("train.distance", "train.alignment")),
    "named like train.my_metric": ("pull", changed("train.distance", "distance")),
    "unknown layer or goal": ("length", changed("maximize", "maximise")),
    "must not be registered": (
        "mask",
        f"{EVERY_KIND}\nfrom cltheory_core.part import register\n"
        "Mask.name = 'mask'\nregister(Mask)",
    ),
}


@pytest.mark.parametrize(("complaint", "case"), BROKEN.items(), ids=BROKEN)
def test_a_broken_part_is_set_aside_with_its_package_and_the_cause(site, complaint, case):
    name, source = case
    site.install("lab-broken", source, **{name: PARTS[name]})
    site.install("lab-sound", EVERY_KIND, signs="Signs")
    (fault,) = plugin_faults()
    assert (fault.part, str(fault.package)) == (name, "lab-broken==1.0")
    assert complaint in fault.cause
    assert name not in parts(Part)
    assert configure({"dataset": "signs"}).dataset.name == "signs"


def test_whoever_asks_for_a_broken_part_hears_why(site):
    site.install("lab-broken", "import no_such_module", **PARTS)
    why = "of lab-broken==1.0 cannot be used, because loading lab_broken:"
    assert f"objective: pull {why}" in refusal({"objective": "pull", "pull.stiffness": 2})
    assert f"augmentation: mask {why}" in refusal({"augmentation": "gaussian_channel+mask"})
    with pytest.raises(InvalidInput, match=f"analysers.length: length {why}"):
        analysers_named({"length": {}})


def test_a_name_that_no_part_may_have_is_refused_and_stops_nothing_else(site):
    before = configure({"objective": "infonce"})
    site.install("lab-parts", EVERY_KIND, encoder="Squashed", Mask="Mask", gupa="Pull")
    assert {fault.part for fault in plugin_faults()} == {"encoder", "Mask", "gupa"}
    assert configure({"objective": "infonce"}) == before


def test_two_packages_that_clash_are_both_named_and_neither_is_used(site):
    site.install("lab-one", EVERY_KIND, mask="Mask", length="Length", pull="Pull")
    site.install("lab-two", EVERY_KIND, mask="Mask", size="Length", tug="Pull")
    assert all(name in refusal({"augmentation": "mask"}) for name in ("lab-one", "lab-two"))
    causes = {fault.part: fault.cause for fault in plugin_faults()}
    assert causes.keys() == {"mask", "length", "size"}  # Objectives may share a curve.
    assert re.fullmatch(r"size of lab-two==1\S+ has a metric mean_length too", causes["length"])


def test_an_exception_in_validation_names_the_package(site):
    site.install("lab-parts", changed("shape[0]", "shape[5]"), **PARTS)
    why = "encoder: squashed of lab-parts==1.0+src."
    assert why in refusal({"encoder": "squashed", "projector": "none"})


@pytest.mark.parametrize(
    ("kind", "name", "part"), [("objective", "gupa", "Pull"), ("encoder", "mlp", "Squashed")]
)
def test_a_plug_in_with_a_built_in_name_is_refused_and_not_silently_replaced(
    site, kind, name, part
):
    site.install("lab-parts", EVERY_KIND, **{name: part})
    said = refusal({kind: name})
    assert f"{name} of lab-parts==1.0 cannot be used" in said
    assert f"own {kind} {name} has that name: rename the plug-in's entry point" in said
    site.uninstall("lab-parts")
    assert getattr(configure({kind: name}), kind).provider is None


def test_a_broken_plug_in_is_not_silently_replaced_by_the_built_in_part(site):
    site.install("lab-parts", "raise ImportError('no such library')", masking="Mask")
    assert "masking of lab-parts==1.0 cannot be used" in refusal({"augmentation": "masking"})


def test_nor_is_one_that_is_missing():
    stored = {"augmentation": "masking", "masking.package": "lab-parts==1.0"}
    assert "lab-parts==1.0, which is not installed" in refusal(stored)


def test_nor_does_it_load_a_missing_plug_ins_weights(site, monkeypatch):
    assert "residual_mlp" in parts(Part)
    with monkeypatch.context() as earlier_version:
        earlier_version.delitem(BUILT_IN, "residual_mlp")
        site.install("lab-parts", EVERY_KIND, residual_mlp="Squashed")
        config = configure(SMALL | {"encoder": "residual_mlp"})
        file = weights_file(config, build_learner(config, config.dataset.open(CPU).moments))
    site.uninstall("lab-parts")
    with pytest.raises(InvalidInput, match=r"lab-parts==1\.0\S+ which is not installed"):
        load_network(file)


@pytest.mark.parametrize(("metric", "owner"), [("tau", "own contexture"), ("anchor", "itself")])
def test_a_plug_in_with_a_built_in_metric_or_option_is_refused(site, metric, owner):
    site.install("lab-parts", EVERY_KIND.replace("mean_length", metric), length="Length")
    why = f"length of lab-parts==1.0 .* {owner} uses the name of its metric {metric}: rename"
    with pytest.raises(InvalidInput, match=why):
        analysers_named({"length": {}})
    assert analysers_named({"contexture": {}})[0].name == "contexture"


def test_a_fingerprint_holds_options_as_they_are_stored_and_nothing_that_is_cached(site):
    extra = """
    twice = functools.cached_property(lambda self: 2 * self.width)
    model_config = {"ignored_types": (functools.cached_property,)}
    _as_text = field_serializer("width")(lambda self, width: str(width))
    def build(self, shape, d):"""
    source = changed("\n    def build(self, shape, d):", extra)
    imports = "import functools\nfrom pydantic import field_serializer\n"
    site.install("lab-parts", imports + source, squashed="Squashed")
    encoder = configure({"encoder": "squashed", "squashed.width": 3}).encoder
    assert (encoder.twice, encoder.fingerprinted()) == (
        6,
        {"width": "3", "package": str(encoder.provider)},
    )
