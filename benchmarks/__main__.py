"""`python -m benchmarks [NAME ...]` measures those named, or all, and prints a Markdown table."""

import os
import platform
import sys
from importlib.metadata import version

from benchmarks import (
    analysers,
    augmentation,
    caching,
    coverage,
    crowding,
    large_page,
    large_store,
    large_trial,
    polling,
    questions,
    throughput,
)
from cltheory_workers.memory import keep_freed_memory

BENCHMARKS = {
    "grid": throughput.against_the_peer,
    "tenfold": throughput.at_ten_times_the_size,
    "polling": polling.while_a_sweep_runs,
    "crowding": crowding.beside_the_largest_sweep,
    "page": large_page.of_ten_thousand_trials,
    "resnet": large_trial.against_a_bare_loop,
    "caching": caching.against_a_small_batch,
    "augmentation": augmentation.against_torchvision,
    "analysers": analysers.against_training,
    "coverage": coverage.of_intervals,
    "questions": questions.coverage,
    "looks": questions.wrong_verdicts,
    "sqlite": large_store.on_sqlite,
    "postgresql": large_store.on_postgresql,
}


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in BENCHMARKS]:
        sys.exit(f"there is no benchmark {unknown[0]!r}; choose among {', '.join(BENCHMARKS)}")
    keep_freed_memory()  # As a worker does. Whatever is measured in this process has it too.
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "ray", "mlflow"))
    print(f"{os.cpu_count()} cores, {platform.machine()}; {libraries}\n")
    print("| measure | found | target | |\n|---|---|---|---|", flush=True)
    for name in names or BENCHMARKS:
        for finding in BENCHMARKS[name]():
            print(finding, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
