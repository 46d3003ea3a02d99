"""The CPU time of the quickstart's analysers, against that of its training."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.findings import Finding, at_most
from cltheory_core import configure
from cltheory_core.analysers.selection import analysers_named
from cltheory_core.training.trainer import PackTrainer
from tests.doubles import plan

QUICKSTART = Path(__file__).parents[1] / "examples/quickstart.yaml"


def in_the_quickstart() -> Iterator[Finding]:
    """The packs that the service would plan, one after another, as one worker would run them."""
    torch.set_num_threads(1)
    trials, spent = plan(QUICKSTART.read_bytes()).trials, Counter[str]()
    for number in sorted({trial.pack for trial in trials}):
        pack = [trial for trial in trials if trial.pack == number]
        configs = [configure(trial.parameters, seed=trial.seed) for trial in pack]
        trainer = PackTrainer(configs, analysers_named(pack[0].analysers), torch.device("cpu"))
        step, began = 0, time.process_time()
        for _ in trainer.run():
            now = time.process_time()
            spent["training" if trainer.step > step else "analysers"] += now - began
            step, began = trainer.step, now
    figures = f"{spent['analysers']:.1f} s against {spent['training']:.1f}"
    ratio = spent["analysers"] / spent["training"]
    yield at_most("the quickstart's analysers against its training", ratio, 1, figures)
