import os
from dataclasses import dataclass

import psutil
import pytest

from cltheory_service.errors import Unavailable
from cltheory_service.runtime.processes.child import Child
from cltheory_service.scheduling.fair_share import FairShare
from cltheory_service.scheduling.supervisor import Supervisor
from cltheory_service.store import control, sweeps, trials
from tests.doubles import spec, submit
from tests.stack.service import eventually


@dataclass
class Driver:
    sweep_id: str
    alive: bool = True
    failed: bool = False

    def stop(self):
        self.alive = False

    ask_to_stop = stop

    def last_words(self):
        return "ImportError: broken on purpose"


@pytest.fixture
def drivers():
    return []


@pytest.fixture
def tick(service, drivers):
    def launch(lease):
        drivers.append(Driver(lease.sweep_id))
        return drivers[-1]

    tasks = FairShare(service, most_active=2), Supervisor(service.state, launch)
    return lambda: [task.tick() for task in tasks]


def test_a_waiting_sweep_gets_the_place_of_a_cancelled_one(service, tick, drivers, monkeypatch):
    ids = [submit(service, spec()).id for _ in range(3)]
    tick()
    assert [driver.sweep_id for driver in drivers] == ids[:-1]
    monkeypatch.setattr("cltheory_service.scheduling.supervisor._SECONDS_TO_WIND_UP", -1)
    service.cancel(ids[0])
    tick()
    assert (drivers[0].alive, drivers[-1].sweep_id) == (False, ids[2])


def test_a_driver_that_keeps_dying_fails_its_trials_with_its_log(service, tick, drivers):
    sweep = submit(service, spec())
    for _ in range(10):
        tick()
        drivers[-1].alive, drivers[-1].failed = False, True
    assert (len(drivers), sweeps.get(service.db, sweep.id).state) == (3, "finished")
    for trial in trials.of_sweep(service.db, sweep.id):
        assert (trial.state, "broken on purpose" in trial.error) == ("failed", True)
    control.retry(service.db, sweep.id)
    tick()
    assert len(drivers) == 4


def test_a_driver_that_ends_in_good_order_is_replaced_however_often(service, tick, drivers):
    sweep = submit(service, spec())
    for _ in range(6):
        tick()
        drivers[-1].stop()
    assert (len(drivers), sweeps.get(service.db, sweep.id).state) == (6, "queued")


def test_a_sweep_may_be_deleted_before_its_driver_has_gone(service, tick, drivers):
    first = submit(service, spec())
    tick()
    service.cancel(first.id)
    service.delete(first.id)
    drivers[0].alive, drivers[0].failed = False, True
    second = submit(service, spec())
    tick()
    assert drivers[-1].sweep_id == second.id


def test_stopping_a_child_ends_even_its_orphans_that_ignore_sigterm(tmp_path):
    (tmp_path / "stubborn.py").write_text(
        "import os, signal, time\n"
        "if os.fork() == 0:\n"
        "    os.setsid()\n"
        "    signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "    if os.fork() != 0:\n"
        "        os._exit(0)\n"
        "    print(os.getpid(), flush=True)\n"
        "time.sleep(60)\n"
    )
    child = Child("stubborn", env=os.environ, cwd=tmp_path, log=tmp_path / "log")
    orphan = psutil.Process(int(eventually(child.last_words)))
    child.stop()
    assert not orphan.is_running()


def test_a_child_that_hangs_fails_and_says_where(tmp_path):
    (tmp_path / "hanging.py").write_text(
        "import ctypes\n"
        "from cltheory_service.runtime.processes.watchdog import expect_again_within\n"
        "def keep_the_gil():\n"
        "    expect_again_within(1)\n"
        "    ctypes.PyDLL(None).sleep(600)\n"
        "expect_again_within(600)\n"
        "keep_the_gil()\n"
    )
    child = Child("hanging", env=os.environ, cwd=tmp_path, log=tmp_path / "log")
    eventually(lambda: not child.alive)
    assert (child.failed, "in keep_the_gil" in child.last_words()) == (True, True)


def test_drivers_that_die_in_outages_of_ray_fail_no_trial(service):
    launched = []

    def launch(lease):
        launched.append(lease)
        if len(launched) % 2:
            return Driver(lease.sweep_id, alive=False, failed=True)
        raise Unavailable("Ray does not answer")

    sweep, supervisor = submit(service, spec()), Supervisor(service.state, launch)
    FairShare(service, most_active=2).tick()
    assert [supervisor.attempt() for _ in range(10)] == [True, False] * 5
    assert sweeps.get(service.db, sweep.id).state == "queued"
