import os
from dataclasses import dataclass

import psutil
import pytest

from cltheory_service.processes.child import Child
from cltheory_service.scheduling.supervisor import MAX_ACTIVE_SWEEPS, Supervisor
from cltheory_service.store import lifecycle, sweeps, trials
from tests.doubles import spec, submit, work_off
from tests.stack.service import eventually


@dataclass
class Driver:
    sweep_id: str
    alive: bool = True

    def stop(self):
        self.alive = False

    ask_to_stop = stop

    def last_words(self):
        return "ImportError: broken on purpose"


@pytest.fixture
def drivers():
    return []


@pytest.fixture
def supervisor(lab, drivers):
    return Supervisor(lab.db, lambda sweep: drivers.append(Driver(sweep.id)) or drivers[-1])


def test_a_waiting_sweep_gets_the_place_of_a_cancelled_one(lab, supervisor, drivers):
    ids = [submit(lab, spec()).id for _ in range(MAX_ACTIVE_SWEEPS + 1)]
    supervisor.tick()
    assert [driver.sweep_id for driver in drivers] == ids[:-1]
    lifecycle.cancel(lab.db, ids[0])
    supervisor.tick()
    assert [driver.sweep_id for driver in drivers if driver.alive] == ids[1:]


def test_a_driver_that_keeps_dying_fails_its_trials_with_its_log(lab, supervisor, drivers):
    sweep = submit(lab, spec())
    for _ in range(10):
        supervisor.tick()
        drivers[-1].stop()
    assert (len(drivers), sweeps.get(lab.db, sweep.id).state) == (3, "finished")
    for trial in trials.of_sweep(lab.db, sweep.id, limit=9):
        assert (trial.state, "broken on purpose" in trial.error) == ("failed", True)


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


def test_a_reopened_sweep_gets_a_new_driver_and_the_old_ones_end_is_no_crash(
    lab, supervisor, drivers
):
    sweep = submit(lab, spec(analysers=[], seeds=1))
    supervisor.tick()
    work_off(lab, sweep)
    for _ in range(4):
        lifecycle.cancel(lab.db, sweep.id)
        lab.analyse(sweep.id, b"analysers: [eta2]")
        supervisor.tick()
        supervisor.tick()
    assert [driver.alive for driver in drivers] == [False] * 4 + [True]
    assert sweeps.progress(lab.db, sweep.id).analyses["queued"] == 1


def test_a_reopened_sweep_waits_for_a_place_and_takes_none_away(lab, supervisor, drivers):
    old = work_off(lab, submit(lab, spec(analysers=[], seeds=1)))
    ids = [submit(lab, spec()).id for _ in range(MAX_ACTIVE_SWEEPS)]
    supervisor.tick()
    lab.analyse(old.id, b"analysers: [eta2]")
    supervisor.tick()
    assert [driver.sweep_id for driver in drivers if driver.alive] == ids
