"""All that needs real values, on a device that is not the CPU: analysis, saving and resuming."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
from scipy import stats

from cltheory_core import configure
from cltheory_core.analysers.base import Analyser
from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.registry import parts
from cltheory_core.training.member import analyse_stored
from cltheory_core.training.snapshot import Snapshot
from cltheory_core.training.trainer import PackTrainer
from tests.core.devices import choices, label, pack
from tests.core.meta_device import DeviceError
from tests.core.simulated_gpu import simulated_gpu

CPU = torch.device("cpu")
TRIALS = [
    {"dataset": "gaussian", "dataset.dim": 8, "mlp.width": 16, "N": 8},
    {"dataset": "gaussian_mixture", "dataset.dim": 8, "dataset.components": 3, "mlp.width": 8}
    | {"augmentation": "redraw", "N": 8},
    {"dataset": "photos", "cnn.width": 4, "augmentation": "crop+grey", "N": 8},
]
VJE = {"dataset": "photos", "cnn.width": 4, "objective": "vje", "unseen_classes": 2, "N": 8}
GUPA = {"dataset": "photos", "encoder": "one_layer_cnn", "encoder.filters": 4, "objective": "gupa"}
SOLVED = [GUPA | {"projector": name} for name in ("waterfilling", "pca_whitening")]
NCE = {"objective": "nce", "dataset": "gaussian"}
SPECIAL = (
    VJE,
    GUPA,
    NCE,
    {"dataset": "paired_gaussian"},
    {"dataset": "gaussian", "encoder": "table"},
)
CHEAPER = {"spectral_cosines": {"samples": 32, "top": 2}}
CONTEXT = {"dataset": "table", "mlp.width": 8, "augmentation": "knn", "N": 8}


def _analyses():
    """Each analyser on the first and last trial that it suits; its other options on the first."""
    for name, analyser in parts(Analyser).items():
        fits = [t for t in TRIALS if analyser(samples=128).lacks(pack(t, 1)[0]) is None]
        others = (t for t in SPECIAL if analyser(samples=128).lacks(pack(t, 1)[0]) is None)
        fits = (fits or [*others]) + [CONTEXT] * (name in ("contexture", "exact_span"))
        if name == "spectral_cosines":  # Its hundreds of passes are slow on the stand-in.
            fits = [TRIALS[0] | {"N": 32, "mlp.depth": 1}]
        for options in choices(analyser):
            if "both_layers" in options and name != "spectrum":
                continue  # All analysers share that code.
            for trial in (fits[:1] if options else fits[:1] + fits[1:][-1:]) or [None]:
                case = "-".join([name, *options, trial["dataset"] if trial else "add a trial"])
                chosen = analyser(**{"samples": 128} | CHEAPER.get(name, {}) | options)
                yield pytest.param(chosen, trial, id=case)


@pytest.fixture(params=["simulated", "cuda"])
def accelerator(request):
    if request.param == "simulated":
        return simulated_gpu
    return lambda: contextlib.nullcontext(torch.device("cuda"))


def values(member):
    return {(m.metric, m.step): m.value for m in member.measurements}


def finished(trainer):
    list(trainer.run())
    assert {member.state for member in trainer.members} == {"finished"}
    return trainer.members


@pytest.mark.parametrize(("analyser", "parameters"), [*_analyses()])
def test_stored_weights_are_analysed_on_the_device_as_on_the_cpu(analyser, parameters, accelerator):
    (config,) = pack(parameters, 1)
    weights = finished(PackTrainer([config], [], CPU))[0].learner.state_dict()
    expected = analyse_stored(config, weights, [analyser], config.dataset.open(CPU))
    with accelerator() as device:
        found = analyse_stored(config, weights, [analyser], config.dataset.open(device))
    assert found.state == "finished"
    assert values(found)
    if device.type != "cuda":  # Which draws other samples.
        assert values(found) == pytest.approx(values(expected), rel=1e-4, abs=1e-6)
        assert found.notes == expected.notes


@pytest.mark.parametrize("parameters", SOLVED, ids=label)
def test_a_head_is_solved_on_the_device(parameters, accelerator):
    analysers = [parts(Analyser)["allocation"](samples=128)]
    (expected,) = finished(PackTrainer(pack(parameters, 1), analysers, CPU))
    with accelerator() as device:
        (found,) = finished(PackTrainer(pack(parameters, 1), analysers, device))
    assert values(found)["gupa_loss", 0] == pytest.approx(values(expected)["gupa_loss", 0], rel=0.3)


@pytest.mark.parametrize("size", [1, 3], ids=["alone", "packed"])
@pytest.mark.parametrize("parameters", [TRIALS[0], TRIALS[2] | {"N": 40}], ids=label)
def test_a_pack_resumes_exactly_on_the_device(parameters, size, accelerator):
    configs, analysers = pack(parameters, size), [parts(Analyser)["alignment"](samples=64)]
    with accelerator() as device:
        whole, resumed = (PackTrainer(configs, analysers, device) for _ in range(2))
        list(itertools.takewhile(lambda _: whole.step < 3, whole.run()))
        assert whole.step == 3
        resumed.restore([Snapshot.from_bytes(whole.snapshot(r).to_bytes()) for r in range(size)])
        found = [*map(values, finished(resumed))]
        assert found == [*map(values, finished(whole))]
    if device.type != "cuda":
        on_cpu = finished(PackTrainer(configs, analysers, CPU))
        assert found == [pytest.approx(values(member), rel=1e-3, abs=1e-5) for member in on_cpu]


FAULTS = {
    "arithmetic": lambda x: x + torch.ones(4),
    "cat": lambda x: torch.cat([x, torch.ones(4)]),
    "product": lambda x: torch.eye(4) @ x,
    "in place": lambda x: torch.zeros(()).add_(x.sum()),
    "device indices": lambda x: torch.ones(4)[x.long()],
    "gather": lambda x: x.gather(0, torch.arange(2)),
    "numpy": lambda x: x.numpy(),
    "asarray": np.asarray,
    "scipy": stats.kurtosis,
    "generator": lambda x: torch.rand(4, device=x.device, generator=torch.Generator()),
    "device generator": lambda x: torch.rand(4, generator=torch.Generator(x.device)),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_the_simulated_gpu_refuses_what_a_real_one_does(fault, accelerator):
    with accelerator() as device:
        x = torch.arange(4.0, device=device)
        assert (x[torch.arange(2)] * torch.tensor(2)).cpu().tolist() == [0, 2]
        with pytest.raises((RuntimeError, TypeError) if x.is_cuda else DeviceError):
            fault(x)


def test_the_held_out_samples_are_left_out_on_the_device(accelerator):
    config = configure({"dataset": "digits", "encoder": "linear", "d": 4, "steps": 0})
    analysers = analysers_named({name: {"samples": 64} for name in ("probe", "gaussianity")})
    weights = finished(PackTrainer([config], [], CPU))[0].learner.state_dict()
    with accelerator() as device:
        source = config.dataset.open(device)
        found = analyse_stored(config, weights, analysers, source, jackknife=True)
    noise = {m.metric: m.held_out for m in found.measurements}
    assert len(noise["knn_accuracy"].shifts) == len(noise["worst_direction_ks"].shifts) == 10
