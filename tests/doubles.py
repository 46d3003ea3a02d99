"""A service without Ray or MLflow, for tests of what lies above them. SQL and training are real."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cltheory_core.configuration.analysers import metric_named
from cltheory_core.metrics import CONVERGED, Measurement
from cltheory_service.cluster.resources import Cluster, Node
from cltheory_service.errors import Unavailable
from cltheory_service.scheduling.driver import jobs
from cltheory_service.scheduling.planner import Planner
from cltheory_service.spec.document import read_document
from cltheory_service.spec.plan import CheckedSpec
from cltheory_service.store import lifecycle, sweeps
from cltheory_workers.messages import TrialUpdate
from cltheory_workers.pack import run_pack

FAKE_CARDS = Path(__file__).parent / "workers/fake_cards"
TINY = {"encoder": "linear", "dataset.dim": 32, "d": 4, "N": 8, "steps": 4}
QUICK = [{name: {"samples": 512}} for name in ("gaussianity", "alignment", "finite_batch")]


def spec(parameters=(), **fields):
    return {"parameters": TINY | dict(parameters), "analysers": QUICK} | fields


@dataclass
class FixedCluster(Cluster):
    machines: list = field(default_factory=lambda: [Node(cpu=2, gpu=0)])

    def listed(self):
        if not self.machines:
            raise Unavailable("Ray does not answer")
        return self.machines


@dataclass
class Clock:
    now: float = 0

    def __call__(self):
        return self.now


def plan(document, nodes=None, datasets=None):
    content = document if isinstance(document, bytes) else json.dumps(document).encode()
    return CheckedSpec(read_document(content), datasets or {}).plan(nodes or FixedCluster().nodes())


def submit(service, document):
    return service.submit(json.dumps(document).encode())


def next_job(service, sweep):
    while Planner(service).serve(current := sweeps.get(service.db, sweep.id)):
        pass
    return jobs.next_job(service.db, current, service.state.storage.uri)


def work_off(service, sweep):
    """Do in this process what a driver and its workers would."""
    lease = lifecycle.take_over(service.db, sweep.id)
    while job := next_job(service, sweep):
        jobs.start(service.db, lease, job)
        for report in run_pack(job):
            jobs.record(service.db, lease, job, report.updates)
    return sweep


def plant(service, document, measure, noise=0.0, converged=True):
    """Store a sweep whose results are made up, to see what is concluded from them.

    `measure(p, step)` gives a trial's values at each quarter of its steps, or None to diverge it.
    `p` holds its parameters and seed. Each value gets this much relative noise.
    `converged` is what its training is said to have done, or None if that was not measured.
    """
    return make_up(service, submit(service, document), measure, noise, converged)


def make_up(service, sweep, measure, noise=0.0, converged=True):
    """The same for the queued trials of a stored sweep. Each is said to take 0.25 s a step."""
    random = np.random.default_rng(0)
    lease = lifecycle.take_over(service.db, sweep.id)
    while job := next_job(service, sweep):
        updates = []
        for trial in job.trials:
            p, last = trial.parameters | {"seed": trial.seed}, trial.parameters["steps"]
            found = {
                step: measure(p, step) for step in (last * quarter // 4 for quarter in range(5))
            }
            points = [
                Measurement(
                    name, step, metric_named(name)[0].layer, value * random.normal(1, noise)
                )
                for step, values in found.items()
                for name, value in (values or {}).items()
                if step or not name.startswith("train.")
            ]
            if converged is not None:
                points.append(Measurement(CONVERGED, last, "embedding", float(converged)))
            state = "diverged" if found[last] is None else "finished"
            updates.append(
                TrialUpdate(
                    id=trial.id,
                    attempt=1,
                    state=state,
                    step=last,
                    seconds=last / 4,
                    measurements=points,
                )
            )
        jobs.record(service.db, lease, job, updates)
    return sweep.id
