"""What only a database on a server has to bear."""

from pathlib import Path

import psycopg
import pytest

from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.mirror.worker import Mirror
from cltheory_service.runtime.places import open_tokens
from cltheory_service.scheduling.cleanup import tidy
from cltheory_service.settings import Settings
from cltheory_service.store.dialects import BACKUP_LOCK
from cltheory_service.stored_state import open_state


@pytest.fixture
def backend(postgresql):
    return {"database_url": postgresql.new_database()}


@pytest.fixture
def elsewhere(backend, tmp_path):
    return Settings(home=tmp_path / "another machine", **backend)


def test_a_second_service_is_refused_and_a_token_command_is_not(service, api, elsewhere):
    with pytest.raises(Conflict, match="another cltheory"), open_state(elsewhere):
        pass
    with open_tokens(elsewhere) as tokens:
        tokens.create("ada", "ada", admin=False)
    assert api.get("/v1/sweeps").status_code == 401


def test_an_outage_is_a_503_and_the_lock_is_taken_again(service, api, postgresql, elsewhere):
    with postgresql.down():
        for answer in map(api.get, ("/v1/sweeps", "/readyz")):
            assert (answer.status_code, "cannot use the database" in answer.text) == (503, True)
            assert "hush" not in answer.text
        with pytest.raises(Unavailable):
            service.state.lock.hold()
    assert api.get("/v1/sweeps").status_code == 200
    service.state.lock.hold()
    with pytest.raises(Conflict), open_state(elsewhere):
        pass


def test_a_service_learns_that_another_took_the_database_in_a_restart(
    service, postgresql, elsewhere
):
    with postgresql.down():
        pass
    with open_state(elsewhere), pytest.raises(Conflict, match="another cltheory"):
        service.state.lock.hold()


def test_a_database_that_is_not_there_is_named(backend, home):
    settings = Settings(home=home, database_url=backend["database_url"] + "x")
    with pytest.raises(Unavailable, match="does not exist"), open_state(settings):
        pass


def test_nothing_that_a_backup_needs_is_removed_or_mirrored_until_it_ends(
    service, backend, api, ran, npz, images
):
    api.put("/v1/datasets/own", content=npz(**images).read_bytes()).raise_for_status()
    sweep, storage, mirror = ran(seeds=1), service.state.storage, Mirror(service)
    with psycopg.connect(backend["database_url"]) as backup:
        backup.execute(f"SELECT pg_advisory_lock({BACKUP_LOCK})")
        for route in (f"sweeps/{sweep}", "datasets/own"):
            api.delete(f"/v1/{route}").raise_for_status()
        assert mirror.attempt()  # It would fail if it called MLflow.
        assert (len(storage.names("trials")), len(storage.names("datasets"))) == (1, 1)
        backup.execute("SELECT pg_advisory_unlock_all()")
    tidy(service.db, storage, sweep), service.state.datasets.tidy()
    assert storage.names("trials") == storage.names("datasets") == []
    assert f"{BACKUP_LOCK:X}" in Path("deploy/archive.sh").read_text()
