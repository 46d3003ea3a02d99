"""Each method against a slow literal version of its paper's formula."""

import copy
import functools
import itertools
import math

import pytest
import torch
from torch.nn.functional import cosine_similarity, logsigmoid, normalize

from cltheory_core import InvalidInput, configure, train
from cltheory_core.data.arrays import Arrays
from cltheory_core.encoders.vit import Vit
from cltheory_core.objectives import tiles
from cltheory_core.objectives.clip import clip
from cltheory_core.objectives.dcl import dcl
from cltheory_core.objectives.debiased import debiased
from cltheory_core.objectives.moco import moco
from cltheory_core.objectives.ntxent import ntxent
from cltheory_core.objectives.siglip import siglip
from cltheory_core.objectives.sigreg import sigreg
from cltheory_core.training.feed import Feed
from cltheory_core.training.trainer import PackTrainer
from tests.core.devices import UPLOADS
from tests.draws import correlated_pairs, seeded, sphere

CPU, QUEUE = torch.device("cpu"), sphere(11, 3).double()
PHOTOS = {"dataset": "photos", "cnn.width": 2, "d": 4, "N": 16, "steps": 4}


def each_view(term):
    """The mean of term(positive, negatives) over all 2N views, where both are similarities."""

    def loss(u, v, temperature):
        views, n, terms = [*u, *v], len(u), []
        for i, view in enumerate(views):
            others = [view @ other / temperature for j, other in enumerate(views) if (i - j) % n]
            terms.append(term(view @ views[i - n] / temperature, torch.stack(others), temperature))
        return sum(terms) / len(terms)

    return loss


def hard(prior, hardness):
    def term(positive, negatives, temperature):
        weights, m = (hardness * negatives).exp(), len(negatives)
        total = (weights / weights.mean() * negatives.exp()).sum()
        corrected = (total - m * prior * positive.exp()) / (1 - prior)
        g = corrected.clamp(min=m * math.exp(-1 / temperature))
        return -(positive.exp() / (positive.exp() + g)).log()

    return functools.partial(debiased, prior=prior, hardness=hardness), each_view(term)


def picks(query, right, candidates, temperature):
    return -(
        (query @ right / temperature).exp() / (candidates @ query / temperature).exp().sum()
    ).log()


def literal_clip(u, v, t):
    return (
        sum(picks(a, b, v, t) + picks(b, a, u, t) for a, b in zip(u, v, strict=True)) / 2 / len(u)
    )


def literal_siglip(u, v, t):
    pairs = itertools.product(range(len(u)), repeat=2)
    return -sum(logsigmoid((1 if i == j else -1) * (u[i] @ v[j] / t - 2)) for i, j in pairs) / len(
        u
    )


def literal_moco(u, v, t, queue=QUEUE):
    return sum(
        picks(q, k, torch.cat([k[None], queue]), t) for q, k in zip(u, v, strict=True)
    ) / len(u)


LOSSES = {
    "dcl": (dcl, each_view(lambda positive, negatives, _: negatives.exp().sum().log() - positive)),
    "debiased": hard(0.1, 0),
    "debiased, at its floor": hard(0.7, 0),
    "hard": hard(0.1, 1.5),
    "clip": (clip, literal_clip),
    "siglip": (lambda u, v, t: siglip(u, v, t, -2), literal_siglip),
    "moco": (lambda u, v, t: moco(u, v, QUEUE, t), literal_moco),
}


@pytest.mark.parametrize("logits", [40, 10**6], ids=["tiled", "whole"])
@pytest.mark.parametrize(("loss", "literal"), LOSSES.values(), ids=LOSSES)
def test_a_loss_and_its_gradient_are_the_papers(loss, literal, logits, monkeypatch):
    monkeypatch.setattr(tiles, "LOGITS_PER_TILE", logits)
    z = torch.stack(correlated_pairs(7, 3, 0.7)).double().requires_grad_()
    temperature = torch.tensor(0.3, dtype=torch.double)
    found = [one(*z, temperature) for one in (loss, literal)]
    torch.testing.assert_close(*found)
    torch.testing.assert_close(*(torch.autograd.grad(value, z) for value in found))


def test_without_a_prior_debiased_is_ntxent_and_a_low_temperature_overflows_nothing():
    u, v = correlated_pairs(20, 4, 0.5)
    for temperature in (0.5, 0.002):
        torch.testing.assert_close(debiased(u, v, temperature, 0, 0), ntxent(u, v, temperature))
        assert torch.isfinite(debiased(u, u, temperature, 0.1, 2) + dcl(u, u, temperature))


def start(parameters):
    config = configure(parameters, datasets=UPLOADS)
    trainer = PackTrainer([config], [], CPU)
    return trainer, trainer.members[0].learner, Feed([config], config.dataset.open(CPU))


@pytest.mark.parametrize("size", [5, 40])
def test_moco_trains_as_its_papers_loop_does(size):
    options = {"objective": "moco", "moco.queue": size, "moco.target_momentum": 0.6}
    trainer, learner, feed = start(PHOTOS | options | {"optimiser": "sgd", "momentum": 0, "lr": 1})
    network, keyed, queue = copy.deepcopy([learner.network, learner.target.network, learner.queue])
    for _ in range(3):
        first, second = feed.next().row(0).views
        queries, keys = normalize(torch.cat([*map(network, first.chunk(2))])), torch.empty(16, 4)
        keys[::2], keys[1::2] = normalize(keyed(second[::2])), normalize(keyed(second[1::2]))
        network.zero_grad()
        literal_moco(queries, keys, 0.5, queue).backward()
        queue = torch.cat([keys, queue])[:size]
        for weight, slow in zip(network.parameters(), keyed.parameters(), strict=True):
            weight.data -= weight.grad
            slow.data = 0.6 * slow.data + 0.4 * weight.data
        trainer._update()
    ours = learner.network.state_dict(), learner.target.network.state_dict(), learner.queue
    torch.testing.assert_close(ours, (network.state_dict(), keyed.state_dict(), queue))


def test_dino_is_the_cross_entropy_from_a_centred_teacher_on_the_large_views():
    options = {"objective": "dino", "dino.prototypes": 6, "dino.views": 3, "dino.small_views": 2}
    trainer, learner, feed = start(PHOTOS | options | {"dino.target_momentum": 0.6, "lr": 0.1})
    first = learner.prototypes.detach().clone()
    trainer._update()
    torch.testing.assert_close(learner.teachers_prototypes, 0.6 * first + 0.4 * learner.prototypes)

    def logits(network, views, prototypes):
        z = network(views.flatten(0, 1))
        return [*cosine_similarity(z[:, None], prototypes, dim=-1).split(16)]

    batch, centre = feed.next().row(0), learner.centre.clone()
    teacher = logits(learner.teacher.network, batch.views, learner.teachers_prototypes)
    student = [
        s
        for v in (batch.views, batch.small_views)
        for s in logits(learner.network, v, learner.prototypes)
    ]
    terms = [
        -(((t - centre) / 0.04).softmax(1) * (s / 0.1).log_softmax(1)).sum(1).mean()
        for (i, t), (j, s) in itertools.product(enumerate(teacher), enumerate(student))
        if i != j
    ]
    losses = learner(batch)["train.loss"], sum(terms) / 12
    torch.testing.assert_close(*losses)
    weights = [*learner.network.parameters(), learner.prototypes]
    gradients = (torch.autograd.grad(loss, weights) for loss in losses)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(learner.centre, 0.9 * centre + 0.1 * torch.cat(teacher).mean(0))


@pytest.mark.parametrize("objective", ["moco", "dino"])
def test_an_analysers_passes_move_neither_the_queue_nor_the_centre(objective):
    _, learner, feed = start(PHOTOS | {"objective": objective, "N": 4})
    batch = feed.next().row(0)
    learner.network.eval()
    assert learner(batch)["train.loss"] == learner(batch)["train.loss"]


def test_sigreg_draws_every_view_to_the_mean_of_the_large_ones():
    _, learner, feed = start(PHOTOS | {"objective": "sigreg", "sigreg.small_views": 3})
    batch = feed.next().row(0)
    z = [
        z
        for v in (batch.views, batch.small_views)
        for z in learner.network(v.flatten(0, 1)).split(16)
    ]
    terms = (
        0.95 * (one - (z[0] + z[1]) / 2).square().mean() + 0.05 * sigreg(one, batch.noise)
        for one in z
    )
    torch.testing.assert_close(learner(batch)["train.loss"], sum(terms) / 5)


def test_a_small_view_is_a_small_box_of_its_own_image_and_is_not_cropped_twice():
    """Two channels give each pixel's place, and the third its image."""
    down, across = torch.meshgrid(*[(torch.arange(32) + 0.5) / 32] * 2, indexing="ij")
    x = torch.stack([torch.stack([down, across, 0 * down + i / 64], -1) for i in range(64)]).numpy()
    trial = {"dataset": "x", "objective": "dino", "dino.small_views": 8, "augmentation": "crop"}
    config = configure(trial | {"N": 64}, datasets={"x": Arrays(x, x)})
    views, _, _, small = Feed([config], config.dataset.open(CPU)).next().row(0)
    assert small.shape == (8, 64, 3, 16, 16)
    torch.testing.assert_close(small[:, :, 2, 0, 0], views[:1, :, 2, 0, 0].expand(8, -1))
    areas = (16 / 15 * (small[:, :, :2, -1, -1] - small[:, :, :2, 0, 0])).prod(dim=-1)
    assert [areas.min(), areas.mean(), areas.max()] == pytest.approx([0.05, 0.225, 0.4], abs=0.012)


def test_the_vit_is_torchvisions_and_interpolates_its_positions_for_a_smaller_image():
    from torchvision.models import VisionTransformer

    ours = Vit(width=8, depth=2, heads=2, patch=2).build((3, 8, 8), 4).backbone
    for side in (8, 4):
        theirs = VisionTransformer(side, 2, 2, 2, 8, 32)
        theirs.conv_proj, theirs.class_token, theirs.heads = (
            ours.patches,
            ours.token,
            torch.nn.Identity(),
        )
        theirs.encoder, known = copy.deepcopy(ours.encoder), ours.encoder.pos_embedding
        grid = torch.nn.functional.interpolate(
            known[:, 1:].mT.unflatten(2, (4, 4)), side // 2, mode="bilinear"
        )
        theirs.encoder.pos_embedding.data = torch.cat([known[:, :1], grid.flatten(2).mT], dim=1)
        x = torch.rand(5, 3, side, side, generator=seeded())
        torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("objective", ["dcl", "debiased", "moco", "dino"])
def test_a_method_at_its_defaults_draws_together_the_classes_that_its_views_keep(objective):
    trial = {"dataset": "gaussian_mixture", "dataset.dim": 16, "augmentation": "redraw"}
    trial |= {"augmentation_strength": 1, "mlp.width": 32, "d": 8, "N": 32, "lr": 0.003}
    configs = [configure(trial | {"objective": objective, "steps": steps}) for steps in (0, 200)]
    x, y = configs[0].dataset.draw(2000, seeded())
    before, after = (
        sum(u[y == label].var(0).sum() for label in y.unique()) / u.var(0).sum()
        for u in (normalize(result.network(x)) for result in train(configs, analysers={}))
    )
    assert after < 0.6 * before


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"objective": "dino", "dino.small_views": 2}, "small crops need images"),
        ({"dataset": "photos", "encoder": "vit", "vit.heads": 5}, "does not divide the width"),
        ({"dataset": "photos", "encoder": "vit", "vit.patch": 3}, "does not divide the images"),
        (
            {
                "dataset": "photos",
                "encoder": "vit",
                "vit.patch": 8,
                "objective": "sigreg",
                "sigreg.small_views": 1,
            },
            "whole patches",
        ),
        ({"objective": "clip", "temperature": 0.005}, "at or above 0.01"),
        ({"objective": "clip", "dataset": "gaussian"}, "needs paired data"),
        ({"objective": "infonce", "dataset": "paired_gaussian"}, "use clip or siglip"),
        ({"dataset": "paired_gaussian", "dataset.shared": 25}, "a side has only 24"),
        ({"dataset": "paired_gaussian", "augmentation_strength": 0.3}, "is not used"),
        ({"encoder": "table", "samples": 100}, "one fixed batch"),
        ({"encoder": "table", "objective": "nce"}, "reads no input"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(parameters, words):
    with pytest.raises(InvalidInput, match=words):
        configure({"N": 16} | parameters, datasets=UPLOADS)
