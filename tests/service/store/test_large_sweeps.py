"""A large sweep is stored, cancelled and deleted in batches, and others get their turns."""

import contextlib
import json
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from sqlalchemy import func, select

from cltheory_service.reports import content
from cltheory_service.store import database, outbox, sweeps
from cltheory_service.store.tables import SweepRow, TrialRow
from tests.doubles import plant, spec, submit, work_off
from tests.stack.service import eventually

LARGE = spec({"d": [4, 8]}, seeds=15, analysers=[])


@pytest.fixture
def between_batches(service, monkeypatch):
    """Batches of 7 rows. What is put into this list is called in each gap between two."""
    calls, batches = [], service.db.batches

    def watched(*given):
        for batch, last in batches(*given):
            yield batch, last
            for call in () if last else calls:
                call()

    monkeypatch.setattr(database, "_ROWS_PER_BATCH", 7)
    monkeypatch.setattr(service.db, "batches", watched)
    return calls


def stored(service):
    return [service.db.scalar(select(func.count(t.number))) for t in (SweepRow, TrialRow)]


@pytest.mark.contract
def test_others_write_while_it_is_stored_and_nobody_sees_it_before_it_is_whole(
    api, service, rows, between_batches
):
    def meanwhile():
        seen.append((len(api.get("/v1/sweeps").json()["items"]), len(rows())))
        service.pause(small.id)

    small, seen = submit(service, spec(seeds=1)), []
    between_batches.append(meanwhile)
    large = submit(service, LARGE)
    assert seen == [(1, 1)] * 4
    assert [row["trial_id"] for row in rows()[1:]] == [f"{large.id}-{n}" for n in range(30)]
    between_batches.clear()
    service.cancel(large.id)
    assert (service.progress(large.id).counts["cancelled"], service.sweep(large.id).state) == (
        30,
        "cancelled",
    )
    between_batches.append(meanwhile)
    service.delete(large.id)
    assert (seen, stored(service)) == ([(1, 1)] * 8, [1, 1])


@pytest.mark.contract
def test_a_submission_that_fails_or_loses_its_key_to_another_leaves_nothing(
    service, between_batches
):
    def rival():
        between_batches.clear()
        won.append(sweeps.create(service.db, plan, "key"))

    plan, won = service.plan(json.dumps(LARGE).encode()), []
    between_batches.append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sweeps.create(service.db, plan, "key")
    assert stored(service) == [0, 0]
    between_batches[:] = [rival]
    assert (sweeps.create(service.db, plan, "key").id, stored(service)) == (won[0].id, [1, 30])


KILLED_SUBMISSION = """
import os, sys, time
from cltheory_service.cluster.resources import Node
from cltheory_service.settings import Settings
from cltheory_service.store import sweeps
from cltheory_service.stored_state import open_state

with open_state(Settings(home=sys.argv[1])) as state:
    checked = state.check(b"{seeds: 600, analysers: [], parameters: {d: 4}}")
    plan = checked.plan([Node(cpu=1, gpu=0)])
    time.sleep = lambda _: os.kill(os.getpid(), 9)
    sweeps.create(state.db, plan)
"""


def test_a_kill_during_a_submission_leaves_nothing_after_the_next_start(home, request):
    subprocess.run([sys.executable, "-c", KILLED_SUBMISSION, home], check=False)
    with contextlib.closing(sqlite3.connect(home / "cltheory.db")) as db:
        assert 0 < db.execute("SELECT count(*) FROM trials").fetchone()[0] < 600
    assert stored(request.getfixturevalue("service")) == [0, 0]


@pytest.mark.contract
@pytest.mark.usefixtures("between_batches")
def test_an_extension_in_batches_adds_each_trial_once(api, service, rows):
    sweep = submit(service, LARGE | {"seeds": 1})
    api.post(f"/v1/sweeps/{sweep.id}/extend", json={"seeds": 15}).raise_for_status()
    packs = Counter(trial.pack for trial in service.trials(sweep, after=0, limit=99))
    assert sorted(packs.values()) == [1, 1, 14, 14]
    work_off(service, sweep)
    found = sorted((row["d"], row["seed"], row["state"]) for row in rows())
    assert found == [(d, seed, "finished") for d in (4, 8) for seed in range(15)]


@pytest.mark.contract
def test_trials_that_never_began_are_not_sent_to_mlflow(service):
    sweep = work_off(service, submit(service, LARGE | {"seeds": 1}))
    service.extend(sweep.id, b"seeds: 9")
    service.cancel(sweep.id)
    due = outbox.due(service.db, after=0, limit=99)
    assert [delivery.trial.state for delivery in due] == ["finished"] * 2


def test_a_busy_database_is_a_503(api, service):
    with contextlib.closing(sqlite3.connect(service.db.name)) as other:
        for connection in [service.db.engine.raw_connection() for _ in range(5)]:
            connection.execute("PRAGMA busy_timeout = 10")
            connection.close()
        other.execute("BEGIN IMMEDIATE")
        answer = api.post("/v1/sweeps", json=spec())
    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "5")
    assert api.post("/v1/sweeps", json=spec()).status_code == 201


@pytest.mark.parametrize("older", [False, True])
def test_sqlite_gives_back_the_space_of_a_deleted_sweep(older, home, request):
    def size():
        return sum(file.stat().st_size for file in home.glob("cltheory.db*"))

    if older:
        home.mkdir()
        with contextlib.closing(sqlite3.connect(home / "cltheory.db")) as db:
            db.executescript("CREATE TABLE a (b); DROP TABLE a")
    service, empty = request.getfixturevalue("service"), size()
    sweep = submit(service, LARGE | {"seeds": 500})
    service.cancel(sweep.id)
    assert size() > empty + 10**6
    service.delete(sweep.id)
    assert size() < empty + 10**5


@pytest.mark.parametrize(
    ("most", "words", "seeds"), [(9, "the first 4 of the 15 seeds", 4), (1, "none of them", 0)]
)
def test_a_report_reads_only_so_many_trials_and_says_so(
    most, words, seeds, api, service, monkeypatch
):
    monkeypatch.setattr(content, "MOST_TRIALS", most)
    sweep = plant(service, LARGE, lambda p, _: {"train.loss": 1 / p["d"]}, noise=0.01)
    assert f"it covers {words}." in api.get(f"/sweeps/{sweep}").text
    read = [(t.parameters["d"], t.seed) for t in service.state.reports.of(sweep).trials]
    assert sorted(read) == [(d, seed) for d in (4, 8) for seed in range(seeds)]


def test_sixty_requests_for_a_stalled_report_hold_up_no_other_sweep(url, service, monkeypatch):
    def stalled(db, sweep):
        if sweep.id == large.id:
            waiting.append(sweep)
            release.wait(240)
        return bounded(db, sweep)

    def status(path):
        return client.get(path).status_code

    large, small = submit(service, LARGE), submit(service, spec())
    bounded, release, waiting = content._bounded, threading.Event(), []
    monkeypatch.setattr(content, "_bounded", stalled)
    with (
        httpx.Client(base_url=url, trust_env=False, timeout=200) as client,
        ThreadPoolExecutor(60) as pool,
    ):
        pages = [pool.submit(status, f"/sweeps/{large.id}") for _ in range(60)]
        eventually(lambda: waiting and all(page.running() for page in pages))
        others = f"/sweeps/{small.id}", f"/v1/sweeps/{small.id}", f"/v1/sweeps/{large.id}", "/"
        assert [*map(status, others)] == [200] * 4
        assert not any(page.done() for page in pages)
        release.set()
        assert ({page.result() for page in pages}, len(waiting)) == ({200}, 1)


def test_those_who_watch_a_large_sweep_share_its_progress_and_its_report(service, monkeypatch):
    def both():
        return service.progress(sweep.id), service.state.reports.of(sweep.id)

    monkeypatch.setattr("cltheory_service.records.LARGE", 20)
    monkeypatch.setattr("cltheory_service.runtime.sharing._LIFETIMES", 1e9)
    sweep = submit(service, LARGE)
    first = both()
    service.cancel(sweep.id, f"{sweep.id}-0")
    assert both() == first
    service.cancel(sweep.id)
    progress, report = both()
    assert progress.counts["cancelled"] == report.progress.counts["cancelled"] == 30
