"""`cltheory move`, on homes that earlier versions stored."""

import pytest
from sqlalchemy import func, select

from cltheory_service import moving
from cltheory_service.errors import Conflict, NotFound, Unavailable
from cltheory_service.service import SweepService
from cltheory_service.settings import Settings
from cltheory_service.store import sweeps
from cltheory_service.store.tables import MeasurementRow, TrialRow
from cltheory_service.stored_state import open_state
from tests.doubles import FixedCluster, spec, submit, work_off
from tests.homes.test_homes import NEWEST, assert_reads_as_it_did

newest = pytest.mark.parametrize("version", [NEWEST])


@pytest.fixture
def target(postgresql, postgresql_template, s3, tmp_path):
    url = postgresql.new_database(like=postgresql_template)
    return Settings(home=tmp_path / "cluster", database_url=url, storage=s3.new_uri())


@pytest.fixture
def service(home, target):
    """The cluster, after the move."""
    moving.move_home(home, target, print)
    with open_state(target) as state:
        yield SweepService(state, FixedCluster(), "", "", "")


@pytest.mark.parametrize("version", ["0.8.0", NEWEST])
def test_the_cluster_says_all_that_the_home_did_and_takes_new_sweeps(answers, api, ran, rows):
    assert_reads_as_it_did(answers, api)
    assert [row["state"] for row in rows(f"sweep={ran(seeds=1)}")] == ["finished"]


@newest
def test_a_cluster_keeps_its_own_sweeps_and_tokens_and_takes_a_home_once(home, target):
    with open_state(Settings(home=home)) as state:
        state.tokens.create("me", "me", admin=True)
        count = len(sweeps.newest_first(state.db, before=None, limit=99))
    with open_state(target) as state:
        state.tokens.create("admin", "admin", admin=True)
        own = SweepService(state, FixedCluster(), "", "", "")
        work_off(own, submit(own, spec(seeds=1)))
    moving.move_home(home, target, print)
    with pytest.raises(Conflict, match="moved before"):
        moving.move_home(home, target, print)
    forgotten = target.model_copy(update={"storage": None})
    with pytest.raises(Unavailable, match="CLTHEORY_STORAGE"), open_state(forgotten):
        pass
    with open_state(target) as state:
        assert [token.name for token in state.tokens.listed()] == ["admin"]
        assert len(sweeps.newest_first(state.db, before=None, limit=99)) == count + 1
        mirrored = select(func.count()).where(TrialRow.mirrored_until > 0)
        its_own = mirrored.where(
            MeasurementRow.number == TrialRow.mirrored_until, MeasurementRow.trial_id == TrialRow.id
        )
        assert state.db.scalar(its_own) == state.db.scalar(mirrored) > 0


@newest
def test_if_an_answer_would_change_nothing_is_moved(home, target, monkeypatch):
    copy = moving.moving._copy

    def lossy(table, old, new, last):
        if table.name != "measurements":
            copy(table, old, new, last)

    monkeypatch.setattr(moving.moving, "_copy", lossy)
    target = target.model_copy(update={"home": home, "storage": None})  # Only the database moves.
    with pytest.raises(Conflict, match="would change, so nothing was moved"):
        moving.move_home(home, target, print)
    with open_state(target) as state:
        assert sweeps.newest_first(state.db, before=None, limit=99) == []


@newest
def test_a_home_that_is_in_use_or_is_none_is_refused(home, target):
    with pytest.raises(NotFound, match="was CLTHEORY_HOME"):
        moving.move_home(home / "storage", target, print)
    with open_state(Settings(home=home)), pytest.raises(Conflict, match="another cltheory"):
        moving.move_home(home, target, print)
