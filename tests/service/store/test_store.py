import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event, text

from cltheory_core.metrics import Measurement
from cltheory_service.errors import Conflict, DiskFull, Superseded, Unavailable
from cltheory_service.records import Lease
from cltheory_service.settings import Settings
from cltheory_service.store import control, lifecycle, outbox, sweeps, trials
from cltheory_service.store.outbox import Receipt
from cltheory_service.store.progress import progress_of
from cltheory_service.store.tables import Table
from cltheory_service.stored_state import open_state
from cltheory_workers.messages import TrialUpdate
from tests.doubles import next_job, spec, submit

pytestmark = pytest.mark.contract


@pytest.fixture
def started(service):
    """A sweep of two trials, with the first one running."""
    sweep = submit(service, spec(seeds=2))
    (trial,) = next_job(service, sweep).trials
    lifecycle.start(service.db, lifecycle.take_over(service.db, sweep.id), [trial])
    return sweep, trial


def tell(service, sweep, trial, state, step, epoch=1, loss=None):
    point = Measurement("train.loss", step, "embedding", loss or 1 / step)
    news = TrialUpdate(
        id=trial.id, attempt=trial.attempt, state=state, step=step, measurements=[point]
    )
    lifecycle.record(service.db, Lease(sweep_id=sweep.id, epoch=epoch), [news])


def test_the_migrations_build_the_schema_that_the_code_expects(service):
    with service.db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_the_database_is_inside_the_home_whatever_its_name(home):
    with open_state(Settings(home=home)):
        assert (home / "cltheory.db").is_file()


def test_a_sweep_finishes_with_its_last_trial(service, started):
    sweep, first = started
    tell(service, sweep, first, "running", 2)
    assert progress_of(service.db, sweep.id).share_done == 0.25
    tell(service, sweep, first, "diverged", 3)
    assert sweeps.get(service.db, sweep.id).state == "running"
    tell(service, sweep, next_job(service, sweep).trials[0], "finished", 4)
    assert sweeps.get(service.db, sweep.id).state == "finished"
    control.cancel(service.db, sweep.id)
    assert sweeps.get(service.db, sweep.id).state == "finished"


def test_news_of_a_cancelled_trial_is_dropped(service, started):
    sweep, trial = started
    control.cancel(service.db, sweep.id)
    tell(service, sweep, trial, "finished", 4)
    assert (trials.get(service.db, trial.id).state, trials.points(service.db, trial.id)) == (
        "cancelled",
        [],
    )
    assert next_job(service, sweep) is None


def test_neither_a_stale_driver_nor_its_worker_can_write(service, started):
    sweep, old = started
    lifecycle.take_over(service.db, sweep.id)
    with pytest.raises(Superseded):
        tell(service, sweep, old, "finished", 4)
    tell(service, sweep, old, "finished", 4, epoch=2)
    assert (trials.get(service.db, old.id).state, trials.points(service.db, old.id)) == (
        "queued",
        [],
    )


def test_what_was_measured_before_a_trial_had_a_run_waits_for_one(service, started):
    sweep, trial = started
    tell(service, sweep, trial, "running", 2)
    lease = lifecycle.take_over(service.db, sweep.id)
    (requeued,) = outbox.due(service.db, after=0, limit=9)
    outbox.delivered(service.db, requeued, Receipt(None))  # A queued trial gets no run.
    lifecycle.start(service.db, lease, next_job(service, sweep).trials)
    (running,) = outbox.due(service.db, after=0, limit=9)
    assert [point.step for point in running.points] == [2]


@pytest.mark.parametrize(
    ("state", "loss", "curve", "run"),
    [
        ("running", None, [1, 1 / 2, 1 / 3], 1),
        ("running", 0.7, [1, 0.7], 2),
        ("diverged", None, [1, 1 / 2], 2),
    ],
    ids=["the same value", "another value", "an earlier end"],
)
def test_a_resumed_trial_keeps_its_curve_and_run_only_as_far_as_it_repeats_them(
    service, started, state, loss, curve, run
):
    sweep, old = started
    for step in (1, 2, 3):
        tell(service, sweep, old, "running", step)
    lifecycle.take_over(service.db, sweep.id)
    tell(service, sweep, next_job(service, sweep).trials[0], state, 2, epoch=2, loss=loss)
    assert [point.value for point in trials.points(service.db, old.id)] == curve
    assert trials.get(service.db, old.id).run_generation == run


def test_what_changes_during_a_delivery_is_delivered_next(service, started):
    sweep, trial = started
    tell(service, sweep, trial, "running", 1)
    (first,) = outbox.due(service.db, after=0, limit=9)
    tell(service, sweep, trial, "finished", 4)
    outbox.delivered(service.db, first, Receipt("run"))
    (second,) = outbox.due(service.db, after=0, limit=9)
    assert ([point.step for point in second.points], second.trial.mlflow_run_id) == ([4], "run")
    outbox.delivered(service.db, second, Receipt("run"))
    assert (outbox.backlog(service.db), progress_of(service.db, sweep.id).mlflow_pending) == (0, 1)


def test_another_server_gets_a_trial_that_the_last_one_refused_a_run(service, started):
    sweep, trial = started
    tell(service, sweep, trial, "finished", 4)
    (refused,) = outbox.due(service.db, after=0, limit=9)
    outbox.delivered(service.db, refused, Receipt(None, accepted=False))
    assert outbox.backlog(service.db) == 0
    outbox.start_over(service.db, sweep.id)
    (again,) = outbox.due(service.db, after=0, limit=9)
    assert (again.points, outbox.backlog(service.db)) == (refused.points, 1)


def test_an_extension_renames_a_run_that_is_being_made(service, started):
    sweep, trial = started
    tell(service, sweep, trial, "finished", 4)
    (first,) = outbox.due(service.db, after=0, limit=9)
    service.extend(sweep.id, b'{"parameters": {"d": [8]}}')
    outbox.delivered(service.db, first, Receipt("run"))
    assert [delivery.trial.id for delivery in outbox.due(service.db, after=0, limit=9)] == [
        trial.id
    ]


def test_a_delivery_to_a_run_that_has_given_way_does_not_count(service, started):
    sweep, trial = started
    tell(service, sweep, trial, "running", 1)
    (stale,) = outbox.due(service.db, after=0, limit=9)
    lifecycle.take_over(service.db, sweep.id)
    tell(service, sweep, next_job(service, sweep).trials[0], "running", 1, epoch=2, loss=0.7)
    outbox.delivered(service.db, stale, Receipt("run"))
    assert (outbox.backlog(service.db), trials.get(service.db, trial.id).mlflow_run_id) == (1, None)


def test_a_database_that_cannot_grow_says_so_and_keeps_what_it_has(service):
    if service.db.is_server:
        pytest.skip("only SQLite can be given a limit")
    kept = submit(service, spec())
    service.db.close()
    event.listen(
        service.db.engine, "connect", lambda raw, _: raw.execute("PRAGMA max_page_count = 1")
    )
    with pytest.raises(DiskFull, match="disk is full"):
        submit(service, spec(seeds=500))
    assert sweeps.open_sweeps(service.db) == [kept]


def test_racing_submissions_with_one_key_make_one_sweep(service):
    plan = service.plan(b"parameters: {}")
    with ThreadPoolExecutor(8) as pool:
        made = set(pool.map(lambda _: sweeps.create(service.db, plan, "key").id, range(16)))
    assert len(made) == 1


def test_racing_writers_make_one_token_and_one_data_set_of_a_name(service, npz, images):
    def token(_):
        with contextlib.suppress(Conflict):
            return service.state.tokens.create("ada", "ada", admin=False)

    file = npz(**images)
    with ThreadPoolExecutor(8) as pool:
        made = list(filter(None, pool.map(token, range(16))))
        new = sum(pool.map(lambda _: service.state.datasets.add("a", file)[1], range(8)))
    assert (len(made), new) == (1, 1)


def test_of_trials_that_end_at_once_exactly_one_ends_the_sweep(service):
    sweep = submit(service, spec(seeds=16))
    lifecycle.take_over(service.db, sweep.id)
    with ThreadPoolExecutor(8) as pool:
        stored = trials.of_sweep(service.db, sweep.id)
        list(pool.map(lambda trial: tell(service, sweep, trial, "finished", 4), stored * 2))
    assert sweeps.get(service.db, sweep.id).state == "finished"
    assert [len(trials.points(service.db, trial.id)) for trial in stored] == [1] * 16


def test_a_reader_sees_one_moment(service):
    count = text("SELECT count(*) FROM sweeps")
    with service.db.read() as session:
        before = session.scalar(count)
        submit(service, spec())
        assert session.scalar(count) == before == 0


def test_numbers_times_and_odd_text_come_back_as_they_went_in(service, started):
    sweep, trial = started
    values = [0.1 + 0.2, 5e-324, -1.7976931348623157e308]
    for step, value in enumerate(values, 1):
        tell(service, sweep, trial, "running", step, loss=value)
    lifecycle.fail_remaining(service.db, sweep.id, "a NUL \0 and ü")
    assert [point.value for point in trials.points(service.db, trial.id)] == values
    assert trials.get(service.db, trial.id).error == "a NUL \N{REPLACEMENT CHARACTER} and ü"
    assert sweeps.get(service.db, sweep.id).created_at.isoformat() == sweep.created_at.isoformat()


def test_a_second_service_on_one_home_is_refused(service, home):
    with pytest.raises(Conflict, match="another cltheory"), open_state(Settings(home=home)):
        pass


def test_a_database_from_a_newer_version_is_refused(service):
    with service.db.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Unavailable, match="newer cltheory"):
        service.db.migrate(service.state.storage)


def test_a_damaged_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "cltheory.db").write_text("not a database " * 20)
    with pytest.raises(Unavailable, match=r"cltheory\.db"), open_state(Settings(home=tmp_path)):
        pass
    assert (tmp_path / "cltheory.db").read_text() == "not a database " * 20


def test_the_mirrors_patience_holds_back_a_running_trial_and_never_an_ended_one(service, started):
    sweep, trial = started
    tell(service, sweep, trial, "running", 1)
    assert outbox.backlog(service.db, running=True) == 1
    assert outbox.due(service.db, after=0, limit=9, patience=3600) == []
    assert len(outbox.due(service.db, after=0, limit=9, patience=1e-6)) == 1
    tell(service, sweep, trial, "finished", 2)
    (whole,) = outbox.due(service.db, after=0, limit=9, patience=3600)
    assert [point.step for point in whole.points] == [1, 2]
