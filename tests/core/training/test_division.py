"""A batch that is divided into chunks or among processes trains as the whole one does."""

import pytest
import torch
from torch import nn

from benchmarks.teams import trained, trained_together
from cltheory_core import configure
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.encoders.projector import build_network, has_batch_norm
from cltheory_core.objectives.infonce import infonce
from cltheory_core.registry import parts
from cltheory_core.training import team
from cltheory_core.training.division import Division, chunk_rows
from cltheory_core.training.feed import Feed
from cltheory_core.training.trainer import PackTrainer
from tests.core.devices import DEVICES, TRIALS, label, pack
from tests.draws import seeded

CPU = torch.device("cpu")
# Not Adam: a bias that the loss ignores has a gradient of pure rounding, which it magnifies.
SGD = {"optimiser": "sgd", "learning_rate": 0.01, "steps": 3, "log_points": 3, "N": 41}
NARROW = {"encoder": "mlp", "mlp.width": 16}
OBJECTIVES = [
    trial | NARROW | ({"nce.energy": "neural"} if trial["objective"] == "nce" else {})
    for trial in TRIALS
    if trial.keys() == {"dataset", "objective"}
]
CNN = {"dataset": "photos", "cnn.width": 4, "projector": "mlp", "projector_width": 8}
VIT = {"dataset": "photos", "encoder": "vit", "vit.width": 6, "vit.depth": 1, "vit.patch": 2}
WITHOUT_BATCH_NORM = [
    *OBJECTIVES,
    VIT | {"objective": "dino", "dino.small_views": 2},
    {"encoder": "table", "objective": "siglip"},
]


def assert_alike(found, expected):
    assert found["losses"] == pytest.approx(expected["losses"], rel=1e-4, abs=1e-6)
    torch.testing.assert_close(found["weights"], expected["weights"], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("parameters", WITHOUT_BATCH_NORM, ids=label)
def test_chunks_take_the_plain_steps_without_batch_norm(parameters, device):
    """The cached one has a neighbour in its pack, as a search would give it."""
    cached = pack(parameters | SGD | {"micro_batch": 6}, 3)[::2]
    plain = pack(parameters | SGD, 3)[2:]
    assert cached[-1].fingerprint == plain[0].fingerprint
    assert_alike(*(trained(one, torch.device(device)) for one in (cached, plain)))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_with_batch_norm_the_gradient_is_that_of_the_chunks_and_each_counts_once(precision):
    parameters = CNN | SGD | {"micro_batch": 8, "precision": precision}
    (config,) = pack(parameters, 1)
    cached, literal = (PackTrainer([config], [], CPU) for _ in range(2))
    cached._update()
    network = literal.members[0].learner.network
    x = Feed([config], config.dataset.open(CPU)).next().row(0).views.flatten(0, 1)
    z = torch.empty(82, 4)
    for rows in chunk_rows(82, 41, 6, CPU):
        with torch.autocast("cpu", enabled=precision == "bfloat16"):
            z[rows] = network(x[rows]).float()
    infonce(*nn.functional.normalize(z).chunk(2), 0.5).backward()
    ours = cached.members[0].learner.network
    gradients = (torch.cat([w.grad.flatten() for w in one.parameters()]) for one in (ours, network))
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-6 if precision == "float32" else 2e-3)
    torch.testing.assert_close(
        *(dict(one.named_buffers()) for one in (ours, network)), atol=1e-3, rtol=0
    )
    assert config.fingerprint != pack(parameters | {"micro_batch": None}, 1)[0].fingerprint


def test_a_chunk_says_nothing_of_where_a_views_partner_is():
    chunks = chunk_rows(128, 64, 8, CPU)
    place = torch.cat(chunks).argsort() // 16
    assert [int((rows < 64).sum()) for rows in chunks] == [8] * 8
    assert len({*zip(place[:64].tolist(), place[64:].tolist(), strict=True)}) == 64


def test_both_passes_have_the_same_random_draws():
    network, x = Network(nn.Dropout(), nn.Linear(50, 1, bias=False)), torch.ones(12, 50)
    with Division(6, 2, team.ALONE).applied():
        total = network(x).sum()
    total.backward()
    weight = network.projector.weight
    torch.testing.assert_close((weight.grad * weight).sum(), total)


def test_what_a_step_keeps_for_its_backward_pass_follows_the_chunk():
    def kept(n, chunk):
        """The most values that are saved at once."""
        trial = {"dataset.dim": 2, "d": 2, "mlp.width": 4096, "mlp.depth": 1, "N": n}
        trainer, held = PackTrainer([configure(trial | {"micro_batch": chunk})], [], CPU), [0]

        class Saved:
            def __init__(self, tensor):
                self.tensor = tensor.detach()
                held.append(held[-1] + tensor.numel())

            def __del__(self):
                held.append(held[-1] - self.tensor.numel())

        with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
            trainer._update()
        return max(held)

    assert kept(256, 16) < 1.5 * kept(16, None) < kept(256, None) / 8


@pytest.mark.parametrize("name", parts(Encoder))
def test_an_encoder_that_says_it_has_no_batch_norm_has_none_in_training(name):
    (trial,) = (t for t in TRIALS if t.get("encoder") == name and not any("." in k for k in t))
    (config,) = pack(trial, 1)
    if not has_batch_norm(type(config.encoder), "own"):
        layers = build_network(config.encoder, config.dataset.info.shape, config.training).train()
        assert not [m for m in layers.modules() if m.training and "BatchNorm" in type(m).__name__]


TOGETHER = [
    *WITHOUT_BATCH_NORM,
    *(CNN | {"objective": name} for name in ("ntxent", "byol", "moco", "supervised")),
    CNN | {"objective": "sigreg", "sigreg.small_views": 2, "optimiser": "lars"},
    CNN | {"micro_batch": 6},
    CNN | {"micro_batch": 30},  # Fewer chunks than processes.
    {"dataset": "photos", "encoder": "fourier_power"},
]


@pytest.fixture(scope="module")
def together():
    """Three processes, so that their shares differ in size."""
    return trained_together([pack(SGD | one, 2) for one in TOGETHER], "cpu", 3)


@pytest.mark.long
@pytest.mark.xdist_group("together")
@pytest.mark.parametrize("place", range(len(TOGETHER)), ids=[*map(label, TOGETHER)])
def test_a_team_takes_the_steps_of_one_process_and_its_weights_stay_equal(together, place):
    first, *others = (found[place] for found in together)
    assert_alike(first, trained(pack(SGD | TOGETHER[place], 2)[1:], CPU))
    for other in others:
        torch.testing.assert_close(other["weights"], first["weights"], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("theirs", "words"), [((1, 0), "checkpoint"), ((0, 1), "GPUs of one model")]
)
def test_workers_at_another_step_or_with_other_draws_are_refused(theirs, words, monkeypatch):
    def add_theirs(rows):
        rows[1, 0], rows[1, 1:] = theirs[0], torch.randn(9, generator=seeded(theirs[1]))

    monkeypatch.setattr(team.distributed, "all_reduce", add_theirs)
    with pytest.raises(RuntimeError, match=words):
        team.Team(0, 2).check_alike(0, torch.randn(9, generator=seeded()))
