"""What one step of each objective costs on the small cnn, beside SimSiam's.

python benchmarks/objectives.py [ENCODER]
"""

import statistics
import sys
import time

import numpy as np
import torch

from cltheory_core import configure
from cltheory_core.data.arrays import Arrays
from cltheory_core.training.trainer import PackTrainer

ROUNDS = 15
OBJECTIVES = "simsiam vje byol sigreg vicreg barlow_twins infonce ntxent supervised"


def main(encoder: str = "cnn") -> None:
    torch.set_num_threads(1)
    x = np.random.default_rng(0).integers(256, size=(1024, 32, 32, 3), dtype=np.uint8)
    data = {"images": Arrays(x, x, np.arange(1024) % 10, np.arange(1024) % 10)}
    shared = {"dataset": "images", "encoder": encoder, "d": 128, "N": 128, "steps": 4 * ROUNDS + 8}
    runs = {
        name: PackTrainer(
            [configure(shared | {"objective": name}, datasets=data)], [], torch.device("cpu")
        ).run()
        for name in OBJECTIVES.split()
    }
    seconds = {name: [] for name in runs}
    for _ in range(ROUNDS + 2):  # In turns, so that a change in the machine's speed meets them all.
        for name, run in runs.items():
            began = time.process_time()
            next(run)
            seconds[name].append(time.process_time() - began)
    medians = {name: statistics.median(times[2:]) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:14}{1000 * median:8.1f} ms{median / medians['simsiam']:8.2f} x simsiam")


if __name__ == "__main__":
    main(*sys.argv[1:])
