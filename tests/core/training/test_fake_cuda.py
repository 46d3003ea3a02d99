"""Fake CUDA tensors need no card, and take the branches for CUDA that the meta device skips."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from cltheory_core.objectives.base import LOSS
from cltheory_core.precision import arithmetic, training_in
from cltheory_core.training.feed import Feed
from cltheory_core.training.learners import Stack, build_learner
from tests.core.devices import pack, sizes

CASES = [
    (encoder, precision, size)
    for encoder in ("mlp", "cnn", "resnet18")
    for precision in ("float32", "tf32", "bfloat16")
    for size in sizes({"dataset": "photos", "encoder": encoder})
]


class Layers(TorchDispatchMode):
    """What each convolution and BatchNorm is given, and the arithmetic of each product."""

    def __init__(self):
        super().__init__()
        self.images, self.norms, self.products = [], [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__
        if name == "convolution":
            self.images.append(args[0])
        if name in ("cudnn_batch_norm", "native_batch_norm"):
            self.norms.append(args[0])
        if name in ("mm", "addmm", "bmm"):
            self.products.append(torch.backends.cuda.matmul.fp32_precision)
        return op(*args, **kwargs or {})


def is_channels_last(x):
    return x.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("encoder", "precision", "size"), CASES)
def test_a_card_gets_the_layout_and_the_arithmetic_that_the_precision_asks_for(
    encoder, precision, size, monkeypatch
):
    configs = pack({"dataset": "photos", "encoder": encoder, "N": 4}, size)
    source = configs[0].dataset.open(torch.device("cpu"))
    learners, batch = (
        [build_learner(c, source.moments) for c in configs],
        Feed(configs, source).next(),
    )
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():

        def fake(x):
            return torch.empty(x.shape, dtype=x.dtype, device="cuda")

        for learner in learners:
            learner.load_state_dict(
                tree_map_only(torch.Tensor, fake, learner.state_dict()), assign=True
            )
        stack, batch = Stack(learners), tree_map_only(torch.Tensor, fake, batch)
        # Or autocast would switch itself off.
        monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
        with arithmetic(), training_in(precision, packed=size > 1), Layers() as seen:
            loss = stack(batch)[LOSS.name]
    assert (loss.device.type, loss.dtype, loss.shape) == ("cuda", torch.float32, (size,))
    assert bool(seen.images) == bool(seen.norms) == (encoder != "mlp")
    if seen.images:
        assert (seen.images[1].dtype == torch.bfloat16) == (precision == "bfloat16")
        # torch gives bfloat16 to cuDNN only on a real card. Its other kernel drops the layout.
        for x in seen.images[: 1 if precision == "bfloat16" else 2]:
            assert is_channels_last(x) == (precision != "float32" and size == 1)
    assert all(x.is_contiguous() or is_channels_last(x) for x in seen.norms)
    *network, of_the_loss = seen.products
    assert ({*network}, of_the_loss) == ({"tf32" if precision == "tf32" else "ieee"}, "ieee")
