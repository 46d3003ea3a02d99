"""The role with which `cltheory node drivers` uses PostgreSQL."""

import contextlib

import psycopg
import pytest

from cltheory_service.runtime.places import Places
from cltheory_service.scheduling.driver.dispatcher import Dispatcher
from cltheory_service.scheduling.supervisor import Supervisor
from cltheory_service.store import grants, lifecycle, trials
from cltheory_service.store.database import Database
from cltheory_service.store.service_lock import is_served
from cltheory_workers.pack import run_pack
from tests.doubles import next_job, spec, submit


@pytest.fixture
def backend(postgresql, postgresql_template, tmp_path):
    url = postgresql.new_database(like=postgresql_template)
    with psycopg.connect(url) as db, contextlib.suppress(psycopg.errors.DuplicateObject):
        db.execute("CREATE ROLE lab_drivers LOGIN")
    return {"database_url": url, "drivers_home": tmp_path}


@pytest.fixture
def confined(service):
    with contextlib.closing(Database(service.db.url.replace("//lab:", "//lab_drivers:"))) as db:
        yield db


def drive(service, db, sweep):
    """Its first worker dies in mid-pack."""
    lease, reports = lifecycle.take_over(db, sweep.id), 1
    dispatcher = Dispatcher(db, lease, service.state.storage.uri, 0)
    while next_job(service, sweep):
        grants.give(service.db, {sweep.id: grants.Grant(1)})
        job = dispatcher.hand_out("a")
        dispatcher.started("a", None)
        for _, report in zip(range(reports), run_pack(job), strict=False):
            if not dispatcher.heard("a", report):
                break
        dispatcher.died("a", "killed")
        reports = 10_000
    return {trial.state for trial in trials.of_sweep(service.db, sweep.id)}


def test_it_can_do_all_that_a_driver_and_the_supervisor_do(service, confined):
    assert (is_served(confined), confined.is_current()) == (True, True)
    aim = {"name": "train.loss", "goal": "minimize"}
    halving = {"metric": aim, "early_terminate": {"type": "hyperband", "min_iter": 1, "eta": 2}}
    growing = {"learning_rate": [1e-1, 1e-2, 1e-4, 1e-6], "steps": 16}
    first = submit(service, spec(growing, seeds=1, **halving))
    assert drive(service, confined, first) == {"finished", "stopped"}
    service.analyse(first.id, b"analysers: [spectrum]")
    drive(service, confined, first)
    assert service.progress(first.id).analyses["finished"]
    second = submit(service, spec({"d": [5, 6]}, seeds=1, metric=aim | {"target": 99}))
    assert drive(service, confined, second) == {"finished", "stopped"}
    cancelled = submit(service, spec({"d": 9}))
    grants.give(service.db, {cancelled.id: grants.Grant(1)})
    late = Dispatcher(
        confined, lifecycle.take_over(confined, cancelled.id), service.state.storage.uri, 0
    )
    job = late.hand_out("a")
    service.cancel(cancelled.id), late.started("a", None)
    assert not late.heard("a", next(run_pack(job)))
    third = submit(service, spec({"d": 7}))
    supervisor = Supervisor(Places(service.state.home, confined, service.state.storage), None)
    supervisor.tick()
    for _ in range(3):
        supervisor._crashed(third.id, "broken")
    assert service.progress(third.id).counts["failed"] == 3


def test_it_reads_no_token_and_changes_no_finished_result(service, backend, confined, ran, rows):
    sweep, before = ran(seeds=1), rows()
    submit(service, spec({"d": 7}))
    url = backend["database_url"].replace("//lab:", "//lab_drivers:")
    with psycopg.connect(url, autocommit=True) as db:
        for statement in (
            "SELECT * FROM tokens",
            "SELECT * FROM passes",
            "UPDATE uploads SET owner = 'me'",
            "UPDATE trials SET parameters = '{}'",
            f"UPDATE trials SET sweep_id = '{sweep}'",
            "UPDATE sweeps SET owner = 'me'",
            "UPDATE sweeps SET state = 'hidden'",
            "UPDATE measurements SET value = 0",
            "DELETE FROM trials",
            "TRUNCATE measurements",
            "INSERT INTO measurements (trial_id, metric, step, layer, value, recorded_at) "
            f"VALUES ('{sweep}-0', 'new', 4, 'embedding', 1, now())",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                db.execute(statement)
        for statement in (
            "DELETE FROM measurements",
            f"UPDATE trials SET state = 'failed' WHERE sweep_id = '{sweep}'",
            f"UPDATE sweeps SET ended_at = NULL WHERE id = '{sweep}'",
        ):
            assert db.execute(statement).rowcount == 0
    assert rows(f"sweep={sweep}") == before


def test_a_file_that_a_worker_has_swapped_for_a_link_is_neither_served_nor_followed(
    service, api, ran, tmp_path
):
    trial = service.trial(f"{ran(seeds=1)}-0")
    artifact, secret = service.artifacts(trial)[0], tmp_path / "password"
    secret.write_text("hush")
    (path := service.state.storage.path(artifact.key)).unlink()
    path.symlink_to(secret)
    answer = api.get(f"/v1/trials/{trial.id}/artifacts/{artifact.name}")
    assert (answer.status_code, "hush" in answer.text) == (404, False)
    (service.state.storage.path("checkpoints")).mkdir(exist_ok=True)
    service.state.storage.path(f"checkpoints/{trial.sweep_id}").symlink_to(tmp_path)
    service.delete(trial.sweep_id)
    assert secret.exists()
