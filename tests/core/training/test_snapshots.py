import itertools

import pytest
import torch

from cltheory_core import configure
from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.training.snapshot import Snapshot
from cltheory_core.training.trainer import PackTrainer
from tests.core.devices import DEVICES

SMALL = {"d": 4, "steps": 11, "log_points": 3}
CASES = {
    "a law": {"dataset.dim": 8, "N": 8, "mlp.width": 8},
    "across epochs": {"dataset": "digits", "N": 400, "encoder": "linear"},
    "a fixed sample": {"dataset.dim": 8, "N": 8, "mlp.width": 8, "train_size": 27},
    "batch norm": {"dataset": "digits", "N": 16, "cnn.width": 2},
    "bfloat16": {"dataset.dim": 8, "N": 8, "mlp.width": 8, "precision": "bfloat16"},
    "bfloat16 batch norm": {"dataset": "digits", "N": 16, "cnn.width": 2, "precision": "bfloat16"},
    "a moving average and LARS": {
        "dataset.dim": 8,
        "N": 8,
        "mlp.width": 8,
        "objective": "vje",
        "vje.target": "ema",
        "optimiser": "lars",
        "warmup": 0.3,
        "schedule": "cosine",
    },
    "a head of its own": {
        "dataset": "digits",
        "N": 16,
        "encoder": "linear",
        "objective": "supervised",
    },
}


def trainer(parameters, seeds, device="cpu"):
    analysers = analysers_named({"alignment": {"samples": 32, "steps": [5]}})
    configs = [configure(SMALL | parameters, seed=s) for s in seeds]
    return PackTrainer(configs, analysers, torch.device(device))


def saved(pack, rows):
    return [Snapshot.from_bytes(pack.snapshot(row).to_bytes()) for row in rows]


def finished(pack):
    list(pack.run())
    return pack.members


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seeds", [[0], [0, 1]], ids=["alone", "packed"])
@pytest.mark.parametrize("parameters", CASES.values(), ids=CASES)
def test_a_pack_that_is_resumed_again_and_again_ends_exactly_as_if_undisturbed(
    parameters, seeds, device
):
    pack = trainer(parameters, seeds, device)
    for stride in itertools.cycle([1, 3]):
        list(itertools.islice(pack.run(), stride))
        if pack.step == 11:
            break
        snapshots, pack = saved(pack, range(len(seeds))), trainer(parameters, seeds, device)
        pack.restore(snapshots)
    undisturbed = finished(trainer(parameters, seeds, device))
    for resumed, whole in zip(finished(pack), undisturbed, strict=True):
        assert (resumed.state, resumed.measurements) == ("finished", whole.measurements)
        assert resumed.charts == whole.charts
        weights = resumed.learner.state_dict(), whole.learner.state_dict()
        torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_member_goes_on_alone_to_float_tolerance():
    pack, alone = trainer(CASES["a law"], [0, 1, 2]), trainer(CASES["a law"], [1])
    list(itertools.islice(pack.run(), 12))
    alone.restore(saved(pack, [1]))
    assert 0 < alone.step < 11
    values = (
        [m.value for m in one.measurements] for one in (finished(alone)[0], finished(pack)[1])
    )
    assert next(values) == pytest.approx(next(values), rel=1e-4)


def test_members_at_different_steps_cannot_share_a_pack():
    pack = trainer(CASES["a law"], [0, 1])
    early = saved(pack, [0])
    list(itertools.islice(pack.run(), 4))
    with pytest.raises(ValueError, match="one step"):
        trainer(CASES["a law"], [0, 1]).restore(early + saved(pack, [1]))
