"""A lab without Ray or MLflow, for tests of what lies above them. SQL and training are real."""

import json
from dataclasses import dataclass, field

from cltheory_service.cluster import Resources
from cltheory_service.errors import Unavailable
from cltheory_service.scheduling import jobs
from cltheory_service.store import sweeps
from cltheory_workers.pack import run_pack

TINY = {"encoder": "linear", "dataset.dim": 32, "d": 4, "N": 8, "steps": 4}
QUICK = [{name: {"samples": 512}} for name in ("gaussianity", "alignment", "finite_batch")]


def spec(parameters=(), **fields):
    return {"parameters": TINY | dict(parameters), "analysers": QUICK} | fields


@dataclass
class FixedCluster:
    machines: list = field(default_factory=lambda: [Resources(cpu=2, gpu=0)])

    def nodes(self):
        if not self.machines:
            raise Unavailable("Ray does not answer")
        return self.machines


def submit(lab, document):
    return lab.submit(json.dumps(document).encode())


def next_job(lab, sweep):
    current = sweeps.get(lab.db, sweep.id)
    return jobs.next_job(lab.db, current, str(lab.archive.storage.root), after=-1)


def work_off(lab, sweep):
    """Do in this process what a driver and its workers would."""
    while job := next_job(lab, sweep):
        jobs.start(lab.db, sweep.id, job)
        for report in run_pack(job):
            jobs.record(lab.db, sweep.id, job, report.updates)
    return sweep
