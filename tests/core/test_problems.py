"""What is suggested for an unknown name."""

import pytest

from cltheory_core import InvalidInput
from cltheory_core.configuration.analysers import metric_named
from cltheory_core.problems import CATALOG, suggest

KNOWN = ["N", "d", "tau", "steps", "samples", "temperature", "learning_rate", "augmentation"]
KNOWN += ["augmentation.k", "augmentation.hue", "vje.samples", "objective.nu", "objective.beta"]
KNOWN += ["mlp", "mlp.width", "resnet18", "resnet50", "knn_accuracy", "table_loss"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("n", "N"),
        ("mpl", "mlp"),
        ("setps", "steps"),
        ("tempreture", "temperature"),
        ("Learning-Rate", "learning_rate"),
        ("mlp_width", "mlp.width"),
        ("augmentations", "augmentation"),
        ("resnet34", "resnet18 or resnet50"),
        ("temp", "temperature"),
        ("accuracy", "knn_accuracy"),
    ],
)
def test_a_typo_or_a_fragment_is_answered_with_what_was_meant(typed, meant):
    assert suggest(typed, KNOWN, CATALOG) == f"did you mean {meant}?"


@pytest.mark.parametrize(
    "typed",
    ["samples_seen", "objective.tau", "augmentation.colour", "val_loss", "wd", "auc", "k", "", "("],
)
def test_a_name_that_is_no_near_miss_gets_no_suggestion(typed):
    assert suggest(typed, KNOWN, CATALOG) == "see `cltheory catalog` for the choices"


def test_choices_are_listed_in_full_only_when_they_are_few():
    assert suggest("disk", ["gpu", "cpu"], CATALOG) == "use one of cpu, gpu"
    assert suggest("disk", [], CATALOG) == "remove it"
    assert suggest("label", [f"e{i}" for i in range(200)]).endswith(" and 188 more")


def test_a_refused_name_is_not_suggested_for_itself():
    assert suggest("train", ["train", "test"]) == "use one of test"


def test_a_misspelt_suffix_of_a_metric_is_refused_and_other_suffixes_are_not():
    with pytest.raises(InvalidInput, match="did you mean :embedding"):
        metric_named("knn_accuracy:embeding")
    for name in ("knn_accuracy:embedding:test", "loss_bias:N64", "relation_excess:layer2", "s2:1"):
        assert metric_named(name)[0].name == name.partition(":")[0]
