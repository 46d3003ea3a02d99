"""Trial-steps per second, packed and one by one: `python benchmarks/packing.py [TRIALS [STEPS]]`.

It runs on CUDA if there is a card, and else on the CPU. Set-up and analysis are not timed. Each
trial has its own seed, so a pack shares no draws: this is the least that packing gains.
"""

import itertools
import sys
import time

import torch

from cltheory_core import configure
from cltheory_core.training.trainer import PackTrainer

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WARM_UP = 5
DATASETS = {"linear": "gaussian", "mlp": "gaussian", "cnn": "digits"}


def clock() -> float:
    """The time, once the device has done all that it was given."""
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(encoder: str, precision: str, seeds: range, steps: int) -> float:
    """That one pack of these seeds takes for `steps` steps."""
    choices = {"encoder": encoder, "dataset": DATASETS[encoder], "precision": precision}
    parameters = {**choices, "steps": WARM_UP + steps, "log_points": 1}
    trainer = PackTrainer([configure(parameters, seed=seed) for seed in seeds], [], DEVICE)
    work = trainer.run()
    while trainer.step < WARM_UP:
        next(work)
    start = clock()
    while trainer.step < WARM_UP + steps:
        next(work)
    return clock() - start


def main(trials: int = 16, steps: int = 100) -> None:
    cpu = f"CPU, {torch.get_num_threads()} thread(s)"
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else cpu
    print(f"{name}; torch {torch.__version__}; {trials} trials of {steps} steps")
    for encoder, precision in itertools.product(DATASETS, ("float32", "bfloat16")):
        packed = seconds(encoder, precision, range(trials), steps)
        alone = sum(seconds(encoder, precision, range(s, s + 1), steps) for s in range(trials))
        print(
            f"{encoder}, {precision}: {trials * steps / packed:,.0f} trial-steps/s packed, "
            f"{trials * steps / alone:,.0f} one by one ({alone / packed:.1f}x)"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
