"""Peak memory of one loss and its gradient: `python benchmarks/tiled_loss.py`.

Each case runs in a fresh process, because a process's peak never falls.
"""

import multiprocessing
import resource
import sys
import time

import torch
from torch.nn.functional import normalize

from cltheory_core.objectives.infonce import infonce
from cltheory_core.objectives.ntxent import ntxent

D, SMALL, LARGE = 128, 256, 32_768
LOSSES = {"infonce": infonce, "ntxent": ntxent}


def measure(name: str, n: int) -> tuple[float, float]:
    """The process's peak resident megabytes, and the seconds taken."""
    z = torch.randn(2, n, D, requires_grad=True)
    start = time.perf_counter()
    u, v = normalize(z, dim=-1)
    LOSSES[name](u, v, 0.1).backward()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    return peak, time.perf_counter() - start


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in LOSSES:
            (base, _), (peak, seconds) = (pool.apply(measure, (name, n)) for n in (SMALL, LARGE))
            print(
                f"{name}: {peak - base:.0f} MB more at N = {LARGE:,} than at N = {SMALL} "
                f"({base:.0f} MB), in {seconds:.0f} s"
            )


if __name__ == "__main__":
    main()
