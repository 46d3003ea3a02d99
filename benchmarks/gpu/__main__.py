"""Runs every CUDA test, measures packing and large batches, and writes one report as it goes."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu import CARD_TESTS, CORE_TESTS
from benchmarks.gpu.shard import summary

CHECKOUT = Path(__file__).parents[2]
_LOG_LINES = 20


class Stage(NamedTuple):
    """Processes that run side by side. A CUDA error can ruin a process, so no stage shares one."""

    title: str
    seconds: float
    """Its deadline."""
    commands: list[list[str]]
    """Python's arguments for each process."""
    describe: Callable[[list[str]], Iterable[str]] = iter
    """Turns the lines that they have printed into Markdown."""


def stages(device: str) -> list[Stage]:
    """On a card, the deadlines add up to less than 8 minutes. A CPU may be busy with more."""

    def measure(name: str) -> list[list[str]]:
        return [["-m", "benchmarks.gpu.measure", name, device]]

    def shards(path: str, count: int) -> list[list[str]]:
        shard = ["-m", "benchmarks.gpu.shard", path, device]
        return [[*shard, str(index), str(count)] for index in range(count)]

    processes = min(os.cpu_count() or 1, 12 if device == "cuda" else 2)
    plan = [
        Stage("Machine", 35, measure("machine")),
        Stage("The core's tests", 195, shards(CORE_TESTS, processes), summary),
        Stage("The workers' tests", 45, shards(CARD_TESTS, 1), summary),
        Stage("Packing on vectors", 35, measure("vectors")),
        Stage("Packing on images", 40, measure("images")),
        Stage("ResNet-18 beside a bare loop", 50, measure("resnet")),
        Stage("Gradient caching", 35, measure("caching")),
        Stage("One trial on two processes", 40, measure("team")),
    ]
    return plan if device == "cuda" else [s._replace(seconds=4 * s.seconds) for s in plan]


def run(stage: Stage) -> Iterator[tuple[str, str]]:
    """Its state and its section of the report, again and again until it has ended."""
    env = os.environ | {"OMP_NUM_THREADS": "1"}  # As a worker has, and so that shards share cores.
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        began, processes, state = time.monotonic(), [], "running"
        for number, command in enumerate(stage.commands):
            files = (folder / f"{number}.{kind}" for kind in ("out", "log"))
            out, log = (cleanup.enter_context(file.open("w")) for file in files)
            child = subprocess.Popen(
                [sys.executable, *command], cwd=CHECKOUT, env=env, stdout=out, stderr=log
            )
            processes.append(cleanup.enter_context(child))
            cleanup.callback(child.kill)
        while state == "running":
            time.sleep(0.2)
            codes, spent = [process.poll() for process in processes], time.monotonic() - began
            if None not in codes:
                state = "FAILED" if any(codes) else "passed"
            elif spent > stage.seconds:
                state = "FAILED, out of time"
            # What follows a file's last newline is still being written.
            printed = [file.read_text().split("\n")[:-1] for file in folder.glob("*.out")]
            lines = [*stage.describe([line for some in printed for line in some])]
            if state.startswith("FAILED"):
                culprit = next(number for number, code in enumerate(codes) if code != 0)
                last = (folder / f"{culprit}.log").read_text(errors="replace").splitlines()
                lines += ["", f"Exit codes: {codes}.", "```", *last[-_LOG_LINES:], "```"]
            yield state, "\n".join([f"## {stage.title}: {state} ({spent:.0f} s)", "", *lines, ""])


def check(plan: list[Stage], report: Path) -> bool:
    """Whether every stage passed. Only a failure of the first stops the rest."""
    sections, passed = ["# GPU check\n"], []
    for stage in plan:
        with contextlib.closing(run(stage)) as progress:
            for state, section in progress:
                report.write_text("\n".join([*sections, section]), encoding="utf-8")
                if state != "running":
                    print(section, flush=True)
                    sections.append(section)
                    passed.append(state == "passed")
        if not passed[0]:
            break
    return all(passed)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is small")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), help="in Markdown")
    parser.add_argument("--images", type=Path, help="an .npz with x_train and x_test, as CIFAR's")
    options = parser.parse_args()
    if options.images:
        if not options.images.is_file():
            parser.error(f"--images: there is no file {options.images}")
        os.environ["IMAGES"] = str(options.images.resolve())
    options.report.parent.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the children end too.
    if not check(stages(options.device), options.report):
        sys.exit(f"The GPU check failed. The report is {options.report}.")
    print(f"The GPU check passed on {options.device}. The report is {options.report}.")


if __name__ == "__main__":
    main()
