"""A training step stays on its device, and never makes the host wait for it."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cltheory_core.objectives import tiles
from cltheory_core.objectives.contrastive import Contrastive, ContrastiveLearner
from cltheory_core.parameter_names import PART_PARAMETERS
from cltheory_core.precision import arithmetic
from cltheory_core.registry import parts
from cltheory_core.streams import normal
from cltheory_core.training.trainer import PackTrainer
from tests.core.devices import PARTS, TRIALS, label, pack, sizes
from tests.core.meta_device import META, DeviceError, host_forbidden, meta_as_accelerator

# resnet50 has resnet18's options and takes longer, so it runs at its defaults alone.
OPTIONS = [trial for trial in TRIALS if "resnet50.stem" not in trial]
VARIANTS = [
    *((trial, False) for trial in OPTIONS),
    *((t, True) for t in TRIALS if t.get("objective") in parts(Contrastive)),
    *((t | {"precision": "bfloat16"}, False) for t in OPTIONS if "encoder" in t),
]
CASES = [
    pytest.param(trial, tiled, size, id=f"{label(trial)}{'-tiled' * tiled}-{size}")
    for trial, tiled in VARIANTS
    for size in sizes(trial)
]
alone_and_packed = pytest.mark.parametrize("size", [1, 3], ids=["alone", "packed"])


def guarded_steps(parameters, size):
    """The names of the operations in three steps, which take an upload into its second epoch."""
    with meta_as_accelerator():
        trainer = PackTrainer(pack(parameters, size), [], META)
        with host_forbidden() as seen:
            for _ in range(3):
                trainer._update()
    # CUDA's fused Adam refuses a gradient that is laid out otherwise than its weight.
    assert all(
        p.is_contiguous() and p.grad.is_contiguous() for p in trainer._stack.parameters.values()
    )
    return seen


@pytest.mark.parametrize(("parameters", "tiled", "size"), CASES)
def test_no_step_touches_the_host(parameters, tiled, size, monkeypatch):
    if tiled:
        monkeypatch.setattr(tiles, "LOGITS_PER_TILE", 1000)
    seen = guarded_steps(parameters, size)
    assert "_fused_adam_" in seen
    if parameters.get("objective") in ("infonce", "ntxent"):
        assert ("_softmax" in seen) == tiled  # Only the tiles' own backward pass has one.


@alone_and_packed
@pytest.mark.parametrize("optimiser", ["adamw", "sgd", "lars"])
def test_no_optimiser_or_schedule_touches_the_host(optimiser, size):
    recipe = {"optimiser": optimiser, "weight_decay": 1e-4, "warmup": 0.5, "schedule": "cosine"}
    assert "native_batch_norm" in guarded_steps(recipe | {"projector": "mlp"}, size)


@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize(("parameters", "tiled", "size"), CASES)
def test_no_step_synchronises_with_a_gpu(parameters, tiled, size, device, monkeypatch):
    if tiled:
        monkeypatch.setattr(tiles, "LOGITS_PER_TILE", 1000)
    trainer = PackTrainer(pack(parameters, size), [], torch.device(device))
    with arithmetic():
        trainer._update()  # CUDA's libraries start on first use.
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(3):
                trainer._update()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert all(trainer._sound())


SCHEDULED = {"weight_decay": 0.01, "warmup": 0.3, "schedule": "cosine", "projector": "mlp"}
RECIPES = [
    *(SCHEDULED | {"optimiser": name} for name in ("adam", "adamw", "sgd", "lars")),
    *({"dataset": "photos", "encoder": e, "precision": "tf32"} for e in ("cnn", "mlp")),
]
# CUDA's libraries choose other routines for large batches.
LARGE = [
    pytest.param(trial | {"d": 32}, False, 20, id=f"{label(trial)}-large")
    for trial in TRIALS
    if trial.get("objective", "icon") not in ("icon", "nce") and len(trial) == 2
]


@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize(
    ("parameters", "tiled", "size"),
    [
        *CASES,
        *(pytest.param(r, False, n, id=f"{label(r)}-{n}") for r in RECIPES for n in (1, 3)),
        *LARGE,
    ],
)
def test_a_replayed_graph_gives_exactly_the_eager_numbers(
    parameters, tiled, size, device, monkeypatch
):
    if tiled:
        monkeypatch.setattr(tiles, "LOGITS_PER_TILE", 1000)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    configs = [
        replace(c, training=c.training.model_copy(update={"learning_rate": 1e-3 * (1 + row)}))
        for row, c in enumerate(pack(parameters | {"steps": 14, "log_points": 3}, size))
    ]
    eager, captured = (PackTrainer(configs, [], torch.device(device), capture=c) for c in (0, 1))
    for trainer in (eager, captured):
        list(trainer.run())
    assert (len(replays) >= 8) == configs[0].capturable
    for one, other in zip(eager.members, captured.members, strict=True):
        assert (other.state, other.measurements) == ("finished", one.measurements)
        torch.testing.assert_close(
            other.learner.state_dict(), one.learner.state_dict(), rtol=0, atol=0
        )


def test_the_cases_cover_the_registry():
    used = {part.name for trial in TRIALS for part in pack(trial, 1)[0]._parts()}
    assert used >= {name for name, part in PARTS.items() if part.kind in PART_PARAMETERS}


@pytest.mark.parametrize("width", [1, 2])
def test_a_cnn_packs_only_if_batch_norm_gets_the_contiguous_input_that_cudnn_needs(width):
    configs, layouts = pack({"dataset": "digits", "cnn.width": width}, 2), []

    class Layouts(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op is torch.ops.aten.native_batch_norm.default:
                layouts.append(args[0].is_contiguous())
            return op(*args, **kwargs or {})

    trainer = PackTrainer(configs, [], torch.device("cpu"))
    for layer in trainer.members[0].learner.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # As torch does, above vmap, for cuDNN.
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    with Layouts():
        trainer._update()
    assert configs[0].packable("cuda") == all(layouts) == (width > 1)


def in_backward(z):
    z.register_hook(lambda gradient: gradient * gradient.sum().item())


FAULTS = {
    "a stray tensor": (lambda z: torch.ones(4), "gives a CPU tensor"),
    "a stray scalar": (lambda z, one=torch.ones(()): z * one, "takes a CPU tensor"),  # noqa: B008
    "item": (lambda z: z.sum().item(), "wait"),
    "item in backward": (in_backward, "wait"),
    "if": (lambda z: bool(z.isnan().any()), "wait"),
    "cpu": (lambda z: z.cpu(), "gives a CPU tensor"),
    "tolist": (lambda z: z.tolist(), "gives a CPU tensor"),
    "tensor": (lambda z: torch.tensor([1.0], device=z.device), "copies from the host"),
    "new_tensor": (lambda z: z.new_tensor(1.0), "copies from the host"),
    "list index": (lambda z: z[:, [0, 2]], "copies from the host"),
    "mask": (lambda z: z[z > 0], "wait"),
    "masked write": (lambda z: z.detach().index_put((z > 0,), z.sum()), "wait"),
    "masked_select": (lambda z: z.masked_select(z > 0), "wait"),
    "nonzero": (lambda z: z.nonzero(), "wait"),
    "unique": (lambda z: z.unique(), "wait"),
    "repeats": (lambda z: z[0, 0].repeat_interleave(z[0, 0].long()), "wait"),
    "cholesky": (lambda z: torch.linalg.cholesky(z.mT @ z), "wait"),
    "eigh": (lambda z: torch.linalg.eigh(z.mT @ z), "wait"),
    "CPU generator": (
        lambda z: torch.randn(4, device=z.device, generator=torch.Generator()),
        "from a generator on cpu",
    ),
    "CPU draw": (lambda z: normal(torch.Generator(), 4).to(z.device), "gives a CPU tensor"),
}


@pytest.mark.parametrize(("fault", "complaint"), FAULTS.values(), ids=FAULTS)
def test_the_guard_finds_a_planted_fault(fault, complaint, monkeypatch):
    curves = ContrastiveLearner.curves

    def faulty(self, z):
        fault(z)
        return curves(self, z)

    monkeypatch.setattr(ContrastiveLearner, "curves", faulty)
    with pytest.raises(DeviceError, match=complaint):
        guarded_steps({}, 1)
