"""The faults that a rehearsal on one healthy machine does not meet."""

import itertools

import pytest

from cltheory_service.cluster.pools import Pool
from cltheory_service.errors import Unavailable
from cltheory_service.slurm.fleet import Fleet
from cltheory_service.slurm.jobs import Job
from tests.doubles import Clock


class Queue:
    def __init__(self, logs):
        self.ids, self.times_out = [], False
        self.log, self._numbers = logs.joinpath, map(str, itertools.count(1))

    def submit(self):
        self.ids.append(next(self._numbers))
        if self.times_out:
            raise Unavailable("sbatch did not answer")
        return self.ids[-1]

    def listed(self):
        return [Job(job, True, "Priority") for job in self.ids]

    def cancel(self, ids, only_if_pending=False):
        self.ids = [job for job in self.ids if job not in ids]


@pytest.fixture
def queue(tmp_path):
    return Queue(tmp_path)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def fleet(queue, clock):
    return Fleet(queue, Pool(cpu=1, most=4), print, clock)


def test_a_bad_machine_costs_the_healthy_jobs_nothing_and_is_tried_seldom(fleet, queue, clock):
    for _ in range(9):
        fleet.adjust(2)
        fleet.review(dict.fromkeys(queue.ids, "refused") | {"1": "ready"})
    assert queue.ids == ["1"]
    clock.now += 600
    fleet.adjust(2)
    assert queue.ids == ["1", "5"]


def test_a_job_that_was_accepted_in_silence_is_not_submitted_again(fleet, queue):
    queue.times_out = True
    with pytest.raises(Unavailable):
        fleet.adjust(1)
    fleet.review({}), fleet.adjust(1)
    assert queue.ids == ["1"]


def test_jobs_that_are_not_wanted_or_found_no_service_are_no_duds(fleet, queue):
    fleet.adjust(4), fleet.adjust(1), fleet.review({})
    assert queue.ids == ["1"]
    fleet.adjust(4), fleet.excuse(), queue.cancel(queue.ids)
    fleet.review({}), fleet.adjust(1)
    assert queue.ids == ["8"]
