"""`python -m benchmarks.compiled DEVICE [CASE...]`: what torch.compile would gain, and cost."""

import itertools
import os
import sys
import tempfile
from unittest import mock

import torch

from benchmarks.images import cifar_like
from benchmarks.loops import IMAGES, RESNET, trainer_loop
from cltheory_core import configure
from cltheory_core.training.learners import Stack

CASES = {
    "linear": ({"encoder": "linear", "dataset.dim": 64}, 32, 100),
    "mlp": ({"N": 256}, 1, 100),
    "mlps": ({"N": 256}, 16, 20),
    "cnn": (IMAGES | {"encoder": "cnn"}, 1, 20),
    "resnet18": (RESNET | {"precision": "bfloat16"}, 1, 20),
}
"""Each one's trial, the size of its pack, and the steps that are timed."""


class _Constant:
    def __init__(self, precision: str, size: int) -> None:
        self._value = precision, size > 1

    def get(self) -> tuple[str, bool]:
        return self._value

    def set(self, _: object) -> None: ...

    reset = set


def compare(name: str, device: torch.device) -> str:
    trial, size, steps = CASES[name]
    trial, data = trial | {"steps": 4 * steps, "log_points": 4}, {"images": cifar_like()}
    configs = [configure(trial, seed=seed, datasets=data) for seed in range(size)]
    _, plain = itertools.islice(trainer_loop(configs, device), 2)
    with (
        mock.patch.object(Stack, "__call__", torch.compile(Stack.__call__, fullgraph=True)),
        # The compiler cannot read a context variable.
        mock.patch("cltheory_core.precision._step", _Constant(configs[0].training.precision, size)),
        mock.patch("cltheory_core.training.trainer.watched_steps", return_value=()),
    ):
        first, compiled = itertools.islice(trainer_loop(configs, device), 2)
    times = " against ".join(f"{1000 * one.seconds / steps:.2f}" for one in (compiled, plain))
    losses = f"loss {compiled.loss:.4f} against {plain.loss:.4f}"
    return f"{name}: {times} ms a step, after {first.seconds:.0f} s of compiling; {losses}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        for case in sys.argv[2:] or CASES:
            print(compare(case, torch.device(sys.argv[1])), flush=True)
