import math

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize
from torch.utils._python_dispatch import TorchDispatchMode

from cltheory_core import configure, train
from cltheory_core.objectives import tiles
from cltheory_core.objectives.infonce import infonce
from cltheory_core.objectives.ntxent import ntxent
from tests.draws import correlated_pairs, seeded


def dense_infonce(u, v, temperature):
    return cross_entropy(u @ v.T / temperature, torch.arange(len(u)))


def dense_ntxent(u, v, temperature):
    views, n = torch.cat([u, v]), len(u)
    logits = (views @ views.T / temperature).masked_fill(torch.eye(2 * n, dtype=bool), -math.inf)
    return cross_entropy(logits, torch.arange(2 * n).roll(n))


def with_gradient(loss, z):
    value = loss(*normalize(z, dim=-1), 0.1)
    return value, torch.autograd.grad(value, z)[0]


BOTH = pytest.mark.parametrize(
    ("loss", "dense"), [(infonce, dense_infonce), (ntxent, dense_ntxent)]
)


@BOTH
@pytest.mark.parametrize("logits", [1, 100, 700, 10**6])
def test_tiles_of_any_size_give_the_dense_loss_and_gradient(loss, dense, logits, monkeypatch):
    monkeypatch.setattr(tiles, "LOGITS_PER_TILE", logits)
    z = torch.randn(2, 37, 5, generator=seeded(), dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(with_gradient(loss, z), with_gradient(dense, z))


@BOTH
def test_a_batch_too_large_for_one_tile_matches_the_dense_form_in_float32(loss, dense):
    z = torch.stack(correlated_pairs(2100, 16, 0.8)).requires_grad_()
    torch.testing.assert_close(
        with_gradient(loss, z), with_gradient(dense, z), rtol=1e-4, atol=1e-8
    )


@pytest.mark.parametrize(
    "objective",
    [{}, {"objective": "ntxent"}, {"objective": "regularised", "objective.entropy": "knn"}],
)
def test_a_pack_trains_in_tiles_as_it_does_without(objective, monkeypatch):
    parameters = {"dataset.dim": 8, "mlp.width": 8, "d": 4, "N": 20, "steps": 5} | objective
    configs = [configure(parameters | {"temperature": t}, seed=s) for s, t in enumerate((0.2, 1))]
    whole = train(configs, analysers={})
    monkeypatch.setattr(tiles, "LOGITS_PER_TILE", 130)
    for tiled, expected in zip(train(configs, analysers={}), whole, strict=True):
        # A spread of losses has their rounding error, which is of the loss's size and not its own.
        assert tiled.metrics == pytest.approx(expected.metrics, rel=1e-4, abs=1e-5)


class Largest(TorchDispatchMode):
    numel = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.numel = max(self.numel, result.numel())
        return result


@pytest.mark.parametrize("loss", [infonce, ntxent])
def test_neither_a_tensor_nor_all_that_is_saved_grows_faster_than_the_input(loss):
    z, saved = torch.empty(2, 16_384, 128, device="meta", requires_grad=True), []
    keep = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    with Largest() as largest, keep:
        with_gradient(loss, z)
    assert largest.numel == z.numel()
    assert sum(tensor.numel() for tensor in saved) < 8 * z.numel()


def test_ntxent_of_orthogonal_aligned_pairs_has_the_closed_form():
    assert float(ntxent(torch.eye(6), torch.eye(6), 0.5)) == pytest.approx(
        math.log(math.exp(2) + 10) - 2
    )
