"""The CPU time of an example's analysers, against that of its training."""

import itertools
import multiprocessing
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.findings import Finding, at_most
from benchmarks.reference import CPUS
from cltheory_core import configure
from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.training.trainer import PackTrainer
from cltheory_service.records import PlannedTrial
from cltheory_workers.startup import prepare_worker
from tests.doubles import plan

EXAMPLE = Path(__file__).parents[1] / "examples/exact-laws.yaml"


def against_training() -> Iterator[Finding]:
    """The packs that the service would plan, on as many fresh workers as it would have."""
    trials = plan(EXAMPLE.read_bytes()).trials
    packs = [[*members] for _, members in itertools.groupby(trials, lambda trial: trial.pack)]
    with multiprocessing.get_context("spawn").Pool(CPUS, prepare_worker) as workers:
        spent = sum(workers.imap(_run, packs), Counter[str]())
    figures = f"{spent['analysers']:.1f} s against {spent['training']:.1f}"
    ratio = spent["analysers"] / spent["training"]
    yield at_most("exact-laws.yaml's analysers against its training", ratio, 1, figures)


def _run(pack: list[PlannedTrial]) -> Counter[str]:
    torch.set_num_threads(1)
    configs = [configure(trial.parameters, seed=trial.seed) for trial in pack]
    trainer = PackTrainer(configs, analysers_named(pack[0].analysers), torch.device("cpu"))
    spent, step, began = Counter[str](), 0, time.process_time()
    for _ in trainer.run():
        now = time.process_time()
        spent["training" if trainer.step > step else "analysers"] += now - began
        step, began = trainer.step, now
    return spent
