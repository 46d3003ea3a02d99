"""bfloat16 convolutions that oneDNN gets wrong on a CPU, against the same in float64."""

import copy
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from torch import nn
from torch.func import functional_call, vmap

from cltheory_core.precision import run_layers, training_in

# Each is a layer's class, its arguments, and the sides of its input.
FAULTY = {
    "a 1x1 map": (nn.Conv2d, (32, 32, 3, 2, 1), (1, 1)),
    "a column": (nn.Conv2d, (32, 32, 3, 2, 1), (6, 1)),
    "a map narrower than the stride": (nn.Conv2d, (16, 16, 7, 3, 3), (2, 2)),
    "one dimension": (nn.Conv1d, (16, 16, 5, 2, 2), (1,)),
    "one column of output": (nn.Conv2d, (16, 16, 3, 2, 1), (14, 2)),
    "64 values in a kernel's row": (nn.Conv2d, (16, 32, 4, 4), (16, 16)),
    "96 values in a kernel's row": (nn.Conv2d, (12, 16, 8, 1, 4), (8, 8)),
    "three dimensions": (nn.Conv3d, (16, 16, 3, 1, 1), (2, 2, 2)),
    "transposed": (nn.ConvTranspose2d, (16, 16, 5, 2, 2), (1, 1)),
}
SOUND = {
    "a 2x2 map": (nn.Conv2d, (32, 32, 3, 2, 1), (2, 2)),
    "a row": (nn.Conv2d, (32, 32, 3, 2, 1), (1, 6)),
    "a 1x1 map at stride 1": (nn.Conv2d, (32, 32, 3, 1, "same"), (1, 1)),
    "a stem": (nn.Conv2d, (3, 64, 7, 2, 3), (32, 32)),
}


def output_and_gradients(forward, layer, x, size=1):
    """Alone, or of a pack whose members have different weights."""
    x = x.clone().requires_grad_()
    rows = {n: torch.stack([w.detach(), -w.detach()][:size]) for n, w in layer.named_parameters()}
    weights = {name: w.requires_grad_() for name, w in rows.items()}

    def member(own, x):
        return forward(lambda x: functional_call(layer, own, x), x)

    if size == 1:
        y = member({name: w[0] for name, w in weights.items()}, x)
    else:
        y = vmap(member)(weights, torch.stack([x, x.flip(0)]))
    return [y.detach(), *torch.autograd.grad(y.square().sum(), [x, *weights.values()])]


def relative_errors(case, size):
    torch.manual_seed(0)
    kind, arguments, sides = case
    layer, x = kind(*arguments), torch.randn(4, arguments[0], *sides)
    with training_in("bfloat16", packed=size > 1):
        found = output_and_gradients(run_layers, layer, x, size)
    exact = output_and_gradients(run_layers, copy.deepcopy(layer).double(), x.double(), size)
    return [float((a - b).norm() / b.norm()) for a, b in zip(found, exact, strict=True)]


@pytest.fixture(scope="module", params=["AVX512_CORE", "ALL"])
def cpu(request):
    """A process whose oneDNN keeps to these instructions, and whose new memory holds -1.7e38."""
    with (
        pytest.MonkeyPatch.context() as patch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        patch.setenv("ONEDNN_MAX_CPU_ISA", request.param)
        patch.setenv("MALLOC_PERTURB_", "1")
        process.submit(int).result()
        patch.undo()
        yield process


@pytest.mark.parametrize("size", [1, 2], ids=["alone", "packed"])
@pytest.mark.parametrize("case", FAULTY.values(), ids=FAULTY)
def test_a_convolution_and_its_gradients_are_right_to_bfloat16s_rounding(case, size, cpu):
    errors = cpu.submit(relative_errors, case, size).result()
    assert all(1e-4 < error < 0.02 for error in errors), errors


def test_a_dilated_kernel_that_meets_only_padding_gives_its_bias(cpu):
    case = nn.Conv2d, (48, 1, 4, 1, 4, 3), (2, 4)
    output, *_, bias_gradient = cpu.submit(relative_errors, case, 1).result()
    assert output < 0.02
    assert bias_gradient < 0.02


@pytest.mark.parametrize("case", SOUND.values(), ids=SOUND)
def test_a_sound_convolution_keeps_its_bfloat16_kernel(case):
    kind, arguments, sides = case
    with training_in("bfloat16", packed=False):
        y = run_layers(kind(*arguments), torch.randn(4, arguments[0], *sides))
    ((convolution, _),) = y.grad_fn.next_functions
    assert convolution.name() == "ConvolutionBackward0"
    assert convolution._saved_weight.dtype == torch.bfloat16
