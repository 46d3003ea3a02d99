import dataclasses

import pytest
import torch
from scipy import stats

from cltheory_core import InvalidInput, configure, load_npz
from tests.draws import seeded

CPU = torch.device("cpu")


def source(name, **options):
    options = {f"dataset.{option}": value for option, value in options.items()}
    return configure({"dataset": name, **options}).dataset.open(CPU)


def everything(data, split, count=100_000):
    chunks = list(data.chunks(split, count, 30_000, seeded()))
    labels = None if chunks[0].y is None else torch.cat([chunk.y for chunk in chunks])
    return torch.cat([chunk.x for chunk in chunks]), labels


@pytest.mark.parametrize("name", ["gaussian", "laplace", "gaussian_mixture", "sparse_binary"])
def test_a_law_has_the_moments_that_it_declares(name):
    data = source(name, dim=6)
    x, _ = everything(data, "train")
    assert x.shape == (100_000, 6)
    torch.testing.assert_close(x.mean(0), data.moments.mean, atol=0.015, rtol=0)
    torch.testing.assert_close(x.std(0), data.moments.sd, atol=0, rtol=0.025)


@pytest.mark.parametrize(
    ("name", "law", "rival"),
    [
        ("gaussian", stats.norm(), stats.laplace(scale=0.5**0.5)),
        ("laplace", stats.laplace(scale=0.5**0.5), stats.norm()),
    ],
)
def test_coordinates_follow_their_law_and_not_the_other(name, law, rival):
    x = everything(source(name, dim=1), "train")[0].flatten()
    assert stats.kstest(x, law.cdf).pvalue > 0.01 > stats.kstest(x, rival.cdf).pvalue


def test_sparse_samples_are_binary_at_their_density():
    x, _ = everything(source("sparse_binary", dim=10, density=0.02), "train")
    assert x.unique().tolist() == [0, 1]
    assert float(x.mean()) == pytest.approx(0.02, abs=0.001)


def test_the_mixtures_labels_explain_its_separation():
    x, y = everything(source("gaussian_mixture", dim=8, components=4, separation=0.7), "train")
    within = torch.stack([x[y == label].var(0).mean() for label in range(4)]).mean()
    assert float(within) == pytest.approx(0.3, abs=0.01)
    assert float(x.var(0).mean()) == pytest.approx(1, abs=0.02)


def test_digits_splits_are_disjoint_and_complete():
    (train, _), (held_out, labels) = (
        everything(source("digits"), s) for s in ("train", "held_out")
    )
    assert (train.shape, held_out.shape) == ((1438, 1, 8, 8), (359, 1, 8, 8))
    assert len(torch.cat([train, held_out]).unique(dim=0)) == 1797
    assert labels.unique().tolist() == list(range(10))


def test_an_epoch_never_repeats_a_sample_and_the_next_is_reshuffled():
    batches = source("digits").batches(100, seeded())
    epoch = torch.cat([next(batches).x for _ in range(14)])
    assert len(epoch.unique(dim=0)) == 1400
    assert not torch.equal(next(batches).x, epoch[:100])


def test_stored_images_reach_the_trainer_scaled_with_their_labels(npz, images):
    config = configure({"dataset": "mine"}, datasets={"mine": load_npz(npz(**images))})
    data = config.dataset.open(CPU)
    x, y = everything(data, "train")
    assert x.shape == (136, 3, 8, 8)
    assert torch.equal(x.mean(dim=(2, 3)).argmax(1), y)
    assert float(x.max()) == pytest.approx(images["x_train"].max() / 255)
    torch.testing.assert_close(data.moments.mean.flatten(), x.mean(dim=(0, 2, 3)))
    torch.testing.assert_close(data.moments.sd.flatten(), x.std(dim=(0, 2, 3), correction=0))


def test_withholding_a_class_is_as_if_it_had_never_been_there(npz, images):
    def dataset(arrays, **parameters):
        own = {"mine": load_npz(npz(**arrays))}
        return configure({"dataset": "mine", "N": 8} | parameters, datasets=own).dataset

    kept = {name: array[images[f"y{name[1:]}"] != 1] for name, array in images.items()}
    withheld, never = dataset(images, unseen_classes=1), dataset(kept)
    assert withheld.info == dataclasses.replace(never.info, digest=dataset(images).info.digest)
    data, expected = withheld.open(CPU), never.open(CPU)
    torch.testing.assert_close(data.moments, expected.moments)
    for split in ("train", "held_out", "validation", "test"):
        torch.testing.assert_close(everything(data, split), everything(expected, split))
    unseen, _ = everything(data, "unseen")
    assert unseen.mean(dim=(2, 3)).argmax(1).tolist() == [1] * (images["y_test"] == 1).sum()


@pytest.mark.parametrize(
    ("name", "classes", "message"),
    [
        ("digits", "10", "digits has no class 10; use 0 to 9"),
        ("digits", "1-99999999999", "has no class 99999999999"),
        ("digits", "0-4+5-9", "is every class of digits"),
        ("digits", "9-1", "runs backwards"),
        ("gaussian_mixture", "1", "not stored data with classes"),
    ],
)
def test_classes_that_cannot_be_withheld_are_refused(name, classes, message):
    with pytest.raises(InvalidInput, match=message):
        configure({"dataset": name, "unseen_classes": classes})
