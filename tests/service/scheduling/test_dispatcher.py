"""A driver's decisions, with real training and SQL, and with this file in the place of Tune."""

import pytest
import torch

from cltheory_service.scheduling.driver.dispatcher import (
    SECONDS_BUSY,
    SECONDS_IDLE,
    SECONDS_OF_GRACE,
    SECONDS_TO_MAKE_WAY,
    Dispatcher,
)
from cltheory_service.store import analyses, control, grants, lifecycle, trials
from cltheory_service.store.grants import Grant
from cltheory_workers.messages import PackReport
from cltheory_workers.pack import run_pack
from tests.doubles import Clock, next_job, spec, submit, work_off

LONG = {"steps": 40, "log_points": 8}


class Worker:
    def __init__(self, dispatcher, key):
        self.asked = self.killed = self.computing = False
        self._dispatcher, self._key, self.job = dispatcher, key, dispatcher.hand_out(key)
        if self.job:
            dispatcher.started(key, self)
            self._reports = run_pack(self.job, winding_up=lambda: self.asked)

    def wind_up(self):
        self.asked = True

    def is_idle(self):
        return not self.computing

    def nodes(self):
        return [f"node {self._key}"]

    def kill(self):
        self.killed = True

    def report(self, times=10_000):
        """Whether it goes on after so many reports."""
        return all(self._dispatcher.heard(self._key, next(self._reports)) for _ in range(times))


@pytest.fixture(autouse=True)
def _report_and_save_at_every_step(monkeypatch):
    monkeypatch.setattr("cltheory_workers.pack_run._SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr("cltheory_workers.pack_run._MOST_SPENT_ON_CHECKPOINTS", 1e99)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def drive(service, clock):
    def dispatcher(sweep, slots=1, checkpoint_seconds=0):
        grants.give(service.db, {sweep.id: Grant(slots)})
        lease, storage = lifecycle.take_over(service.db, sweep.id), service.state.storage.uri
        return Dispatcher(service.db, lease, storage, checkpoint_seconds, clock)

    return dispatcher


def to_the_end(dispatcher):
    """The size of each pack that ran."""
    sizes = []
    while (worker := Worker(dispatcher, "any")).job:
        sizes.append(len(worker.job.trials))
        worker.report()
    return sizes


def curves(service, sweep):
    found = (trials.points(service.db, trial.id) for trial in trials.of_sweep(service.db, sweep.id))
    return [sorted((p.metric, p.step, p.value) for p in points) for points in found]


def states(service, sweep):
    return [trial.state for trial in trials.of_sweep(service.db, sweep.id)]


def test_the_newest_pack_makes_way_and_later_ends_as_if_undisturbed(service, drive):
    document = spec(LONG | {"d": [4, 8]}, seeds=2, reuse=False)
    sweep = submit(service, document)
    dispatcher = drive(sweep, slots=2, checkpoint_seconds=1e9)
    old, new, third = (Worker(dispatcher, key) for key in "abc")
    assert (old.report(9), new.report(9), third.job) == (True, True, None)
    grants.give(service.db, {sweep.id: Grant(1)})
    dispatcher.review(at_once=True)
    assert (old.asked, new.report(1)) == (False, False)
    assert states(service, sweep) == ["running"] * 2 + ["queued"] * 2
    old.report(), to_the_end(dispatcher)
    resumed = trials.of_sweep(service.db, sweep.id)[-1]
    assert ([s["step"] for s in resumed.provenance["resumed_from"]], resumed.run_generation) == (
        [8],
        1,
    )
    assert curves(service, sweep) == curves(service, work_off(service, submit(service, document)))
    assert (dispatcher.finished, [*service.state.storage.folder.glob("checkpoints/*/*")]) == (
        True,
        [],
    )


def test_a_pack_on_a_node_that_leaves_saves_and_its_worker_gets_no_other(service, drive, clock):
    document = spec(LONG | {"d": [4, 8]}, seeds=1, reuse=False)
    sweep = submit(service, document)
    dispatcher = drive(sweep, slots=2, checkpoint_seconds=1e9)
    leaving, staying = (Worker(dispatcher, key) for key in "ab")
    leaving.report(5)
    dispatcher.leaving = lambda: ["node a"]  # It is first seen along with the fall in slots.
    grants.give(service.db, {sweep.id: Grant(1)})
    clock.now += 2 * SECONDS_TO_MAKE_WAY
    dispatcher.review()
    assert (leaving.asked, leaving.killed, staying.asked) == (True, False, False)
    leaving.report(1), dispatcher.died("a", "killed")
    moved = trials.of_sweep(service.db, sweep.id)[0]
    assert (leaving.killed, moved.state, moved.failures, moved.step) == (True, "queued", 0, 5)
    staying.report(), to_the_end(dispatcher)
    assert curves(service, sweep) == curves(service, work_off(service, submit(service, document)))


def test_a_node_that_does_not_wait_is_no_failure_unless_none_ever_does(service, drive):
    sweep = submit(service, spec(LONG, seeds=1))
    dispatcher, failures = drive(sweep, checkpoint_seconds=1e9), []
    while (worker := Worker(dispatcher, "a")).job:
        worker.report(len(failures) % 2)
        dispatcher.evacuate(["node a"]), dispatcher.died("a", "its node is gone")
        failures.append((trial := trials.get(service.db, f"{sweep.id}-0")).failures)
    assert (failures[:11], trial.state) == ([0] * 10 + [1], "failed")
    assert "give Slurm's jobs more time" in trial.error


@pytest.mark.parametrize(("torn", "step"), [(1, 7), (2, 0)])
def test_a_torn_checkpoint_gives_way_to_the_one_before_or_to_a_fresh_start(
    service, drive, torn, step
):
    document = spec(LONG, seeds=4, reuse=False)
    sweep = submit(service, document)
    Worker(drive(sweep), "a").report(10)
    for checkpoint in trials.get(service.db, f"{sweep.id}-1").checkpoints[-torn:]:
        path = service.state.storage.path(checkpoint.key)
        path.write_bytes(path.read_bytes()[:-9])
    assert len([*path.parent.iterdir()]) == 2
    work_off(service, sweep)
    assert f"went back to step {step}" in trials.get(service.db, f"{sweep.id}-0").notes[-1].text
    assert curves(service, sweep) == curves(service, work_off(service, submit(service, document)))


def test_a_worker_that_does_not_make_way_is_killed_and_that_is_no_failure(service, drive, clock):
    sweep = submit(service, spec(LONG, seeds=1))
    for patience in (1, 2, 4, 8):
        worker = Worker(dispatcher := drive(sweep), "a")
        control.pause(service.db, sweep.id)
        for seconds in (1, patience * SECONDS_TO_MAKE_WAY, 1):
            assert not worker.killed
            clock.now += seconds
            dispatcher.review()
        dispatcher.died("a", "killed")
        assert (worker.killed, dispatcher.finished, states(service, sweep)) == (
            True,
            True,
            ["queued"],
        )
        control.resume(service.db, sweep.id)


def test_a_hung_worker_is_killed_at_its_time_limit_and_its_trial_fails_in_the_end(
    service, drive, clock
):
    sweep = submit(service, spec(LONG, seeds=1, time_limit=100))
    dispatcher, killed = drive(sweep), []
    while (worker := Worker(dispatcher, "a")).job:
        clock.now += 101 + SECONDS_OF_GRACE
        dispatcher.review()
        dispatcher.died("a", "killed")
        killed.append(worker.killed)
    assert killed == [True] * 3
    assert "time limit of 100 s" in trials.get(service.db, f"{sweep.id}-0").error


def test_deaths_count_only_while_a_trial_gets_no_further(service, drive):
    sweep = submit(service, spec(LONG, seeds=1))
    dispatcher = drive(sweep)
    for reports in (3, 3, 3, 3, 0, 0):
        assert states(service, sweep) == ["queued"]
        Worker(dispatcher, "a").report(reports)
        dispatcher.died("a", "SIGKILL")
    trial = trials.get(service.db, f"{sweep.id}-0")
    assert (trial.state, trial.error) == ("failed", "the worker died: SIGKILL")
    control.retry(service.db, sweep.id)
    assert next_job(service, sweep).trials[0].checkpoints[-1].step == trial.step > 0


def test_one_members_exception_fails_only_that_member(service, drive, monkeypatch):
    def finish(member, *_):
        member.state = ["finished", "finished"][member.config.seed]

    monkeypatch.setattr("cltheory_core.training.member.Member.finish", finish)
    sweep = submit(service, spec(seeds=[2, 0, 1, 3, 4, 5]))
    assert to_the_end(drive(sweep, checkpoint_seconds=1e9))[:3] == [3, 3, 1]
    assert states(service, sweep)[:3] == ["failed", "finished", "finished"]
    error = trials.get(service.db, f"{sweep.id}-0").error
    assert (error.startswith("Traceback"), "IndexError" in error) == (True, True)


def test_a_pack_out_of_memory_is_halved_until_it_fits_or_is_one_trial(service, drive, monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr("cltheory_workers.pack_run.PackTrainer", exhausted)
    sweep = submit(service, spec(seeds=10))
    sizes = to_the_end(drive(sweep))
    assert (sizes[:3], sizes.count(1), set(states(service, sweep))) == ([5, 3, 2], 30, {"failed"})


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "halved"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), True),
        (torch.AcceleratorError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"), False),
    ],
    ids=str,
)
def test_each_library_has_its_own_words_for_out_of_memory(
    service, drive, monkeypatch, error, halved
):
    monkeypatch.setattr("cltheory_workers.pack_run.PackTrainer", raising(error))
    (worker := Worker(drive(sweep := submit(service, spec(seeds=4)), 1), "a")).report()
    assert len(next_job(service, sweep).trials) == len(worker.job.trials) // (1 + halved)
    assert not worker.killed


@pytest.fixture
def ruin(monkeypatch):
    """It leaves this process as a fatal CUDA error does, and raises an error that misleads."""

    def ruin(*_, **__):
        fatal = torch.AcceleratorError("CUDA error: device-side assert triggered\nSearch for it.")
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.cuda, "synchronize", raising(fatal))
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")

    return ruin


def test_a_fatal_cuda_error_fails_the_pack_with_its_cause_and_ends_the_worker(
    service, drive, monkeypatch, ruin
):
    monkeypatch.setattr("cltheory_workers.pack_run.PackTrainer", ruin)
    service.cluster.machines[0].cpu = 1
    dispatcher, sizes = drive(sweep := submit(service, spec(seeds=2))), []
    while (worker := Worker(dispatcher, "a")).job:
        sizes.append(len(worker.job.trials))
        assert (worker.report(1), worker.killed) == (True, True)
        # Tune may get one more report first. It keeps the worker of a pack that is told to stop.
        assert dispatcher.heard("a", PackReport(updates=[]))
        dispatcher.died("a", "killed")
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    assert (sizes, states(service, sweep)) == ([2, 2, 1, 1], ["failed"] * 2)
    error = trials.get(service.db, f"{sweep.id}-0").error
    assert "CUBLAS_STATUS_ALLOC_FAILED" in error
    assert "device-side assert triggered. This is fatal" in error


def test_a_worker_that_was_ruined_unnoticed_gives_its_next_pack_back(service, drive, ruin):
    sweep = submit(service, spec(seeds=1))
    with pytest.raises(RuntimeError):
        ruin()
    (worker := Worker(drive(sweep), "a")).report(1)
    trial = trials.get(service.db, f"{sweep.id}-0")
    assert (worker.killed, trial.state, trial.failures) == (True, "queued", 0)


def test_an_analysis_that_ruins_its_worker_fails_alone(service, drive, monkeypatch, ruin):
    sweep = work_off(service, submit(service, spec(seeds=4, analysers=[])))
    service.analyse(sweep.id, b"analysers: [alignment]")
    monkeypatch.setattr("cltheory_workers.pack.analyse_stored", ruin)
    (worker := Worker(drive(sweep), "a")).report(1)
    first, *rest = (analyses.of_trial(service.db, trial.id)[-1] for trial in worker.job.trials)
    assert (worker.killed, first.state, first.failures) == (True, "queued", 1)
    assert {(other.state, other.failures) for other in rest} == {("queued", 0)}


def test_a_pack_stops_once_all_its_trials_are_cancelled(service, drive):
    sweep = submit(service, spec(LONG, seeds=4))
    worker = Worker(drive(sweep), "a")
    for index, goes_on in enumerate((True, False)):
        service.cancel(sweep.id, f"{sweep.id}-{index}")
        assert worker.report(1) == goes_on


RATES = {"learning_rate": [1e-2, 1e-5, 3e-2, 1e-6], "steps": 80, "log_points": 4, "N": 32}
HALVING = {"metric": {"name": "train.loss"}, "early_terminate": {"min_iter": 2, "eta": 2}}


@pytest.mark.parametrize("restarting", [False, True], ids=["one driver", "a new one for each pack"])
@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ("minimize", "finished stopped finished stopped"),
        ("maximize", "finished finished stopped finished"),
    ],
)
def test_asha_stops_whole_configurations_at_the_rung(service, drive, restarting, goal, expected):
    aim = {"metric": {"name": "train.loss", "goal": goal}}
    sweep = submit(service, spec(RATES, seeds=2, analysers=[], **HALVING | aim))
    dispatcher = drive(sweep, checkpoint_seconds=1e9)
    for _ in range(4):
        Worker(drive(sweep, 1, 1e9) if restarting else dispatcher, "a").report()
    assert states(service, sweep)[::2] == states(service, sweep)[1::2] == expected.split()
    stopped = [t for t in trials.of_sweep(service.db, sweep.id) if t.state == "stopped"][:2]
    mean = sum(trials.curves(service.db, [t.id], "train.loss")[t.id][40] for t in stopped) / 2
    assert (stopped[0].step, f"of {mean:.4g} was not" in stopped[0].notes[-1].text) == (40, True)


def test_a_diverged_configuration_does_not_switch_asha_off_and_copies_count(service, drive):
    work_off(service, submit(service, spec(RATES | {"learning_rate": 1e-2}, seeds=1, analysers=[])))
    rates = RATES | {"learning_rate": [1e30, 1e-5, 1e-2]}
    sweep = submit(service, spec(rates, seeds=1, analysers=[], **HALVING))
    next_job(service, sweep)
    to_the_end(drive(sweep, checkpoint_seconds=1e9))
    assert states(service, sweep) == ["diverged", "stopped", "finished"]


@pytest.mark.parametrize("reports", [6, 7, 9])
def test_asha_stops_the_same_configuration_wherever_a_driver_is_replaced(service, drive, reports):
    """The first passes its first rung alone, and must not be judged there again."""
    parameters = {"learning_rate": [1e-5, 1e-2], "steps": 12, "N": 32}
    aim = {"metric": {"name": "alignment", "goal": "maximize"}, "analyse_at": [4, 8]}
    fields = {"analysers": [{"alignment": {"samples": 64}}], "early_terminate": {"min_iter": 1}}
    sweep = submit(service, spec(parameters, seeds=1, **aim, **fields))
    dispatcher = drive(sweep, slots=2)
    first, second = Worker(dispatcher, "a"), Worker(dispatcher, "b")
    first.report(reports), second.report()
    before = states(service, sweep)[1]
    to_the_end(drive(sweep))
    assert states(service, sweep) == ["finished", before]


def test_a_pack_that_makes_way_at_a_rung_is_still_judged_there(service, drive):
    sweep = submit(
        service, spec(RATES | {"learning_rate": [1e-2, 1e-5]}, seeds=1, analysers=[], **HALVING)
    )
    dispatcher = drive(sweep, checkpoint_seconds=1e9)
    Worker(dispatcher, "a").report()
    (poor := Worker(dispatcher, "b")).report(40)
    poor.wind_up(), poor.report()
    assert states(service, sweep) == ["finished", "stopped"]
    service.extend(sweep.id, b"seeds: 2")
    to_the_end(drive(sweep))
    assert states(service, sweep) == ["finished", "stopped", "finished"]


def test_a_hung_worker_whose_trials_are_cancelled_is_killed(service, drive, clock):
    sweep = submit(service, spec(LONG, seeds=2))
    hung = Worker(dispatcher := drive(sweep), "a")
    for cancelled in (False, True):
        clock.now += 2 * SECONDS_TO_MAKE_WAY
        dispatcher.review()
        assert hung.killed == cancelled
        service.cancel(sweep.id, f"{sweep.id}-0")


def test_a_worker_that_loses_the_storage_is_ended_and_that_is_no_failure(service, drive):
    document, storage = spec(LONG, seeds=1, reuse=False), service.state.storage
    sweep = submit(service, document)
    for _ in range(4):
        worker = Worker(dispatcher := drive(sweep), "a")
        worker.report(3)
        storage.remove("cltheory-storage")
        worker.report(1)
        dispatcher.died("a", "killed")
        assert (worker.killed, states(service, sweep)) == (True, ["queued"])
        storage.mark()
    assert curves(service, work_off(service, sweep)) == curves(
        service, work_off(service, submit(service, document))
    )


def stay_silent(dispatcher, worker, clock, seconds, *, computing=False):
    """Whether it is killed meanwhile."""
    for _ in range(30):
        clock.now += seconds / 30
        worker.computing = computing
        dispatcher.review()
    return worker.killed


def test_a_hung_worker_is_killed_and_its_pack_goes_on_from_its_checkpoint(service, drive, clock):
    document = spec(LONG, seeds=1, reuse=False)
    dispatcher = drive(sweep := submit(service, document))
    (worker := Worker(dispatcher, "first")).report(4)
    assert not stay_silent(dispatcher, worker, clock, 0.9 * SECONDS_IDLE)
    assert stay_silent(dispatcher, worker, clock, 0.5 * SECONDS_IDLE)
    assert "a worker hung" in service.sweep(sweep.id).warnings[-1]
    dispatcher.died("first", "killed")
    again = Worker(dispatcher, "second")
    assert again.job.trials[0].checkpoints[-1].step > 0
    again.report()
    assert curves(service, sweep) == curves(service, work_off(service, submit(service, document)))


def test_a_slow_step_is_no_hang_and_an_endless_one_is(service, drive, clock):
    dispatcher = drive(submit(service, spec(LONG, seeds=1)))
    worker = Worker(dispatcher, "any")
    assert not stay_silent(dispatcher, worker, clock, 9 * SECONDS_BUSY, computing=True)
    worker.report(3)
    assert not stay_silent(dispatcher, worker, clock, 9 * SECONDS_BUSY)  # It has taken so long.
    dispatcher = drive(submit(service, spec(LONG, seeds=1)))
    (worker := Worker(dispatcher, "any")).report(3)
    assert not stay_silent(dispatcher, worker, clock, 0.9 * SECONDS_BUSY, computing=True)
    assert stay_silent(dispatcher, worker, clock, 0.2 * SECONDS_BUSY, computing=True)


def test_a_pack_that_always_hangs_gets_more_time_and_then_fails(service, drive, clock):
    dispatcher = drive(sweep := submit(service, spec(LONG, seeds=1)))
    for allowed in (5 * SECONDS_IDLE, 20 * SECONDS_IDLE, 80 * SECONDS_IDLE):
        worker = Worker(dispatcher, "any")
        assert not stay_silent(dispatcher, worker, clock, 0.9 * allowed)
        assert stay_silent(dispatcher, worker, clock, 0.5 * allowed)
        dispatcher.died("any", "killed")
    (trial,) = trials.of_sweep(service.db, sweep.id)
    assert (trial.state, trial.error.startswith("the worker hung")) == ("failed", True)
