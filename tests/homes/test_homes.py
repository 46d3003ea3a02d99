"""Homes that released versions stored. Every later version must open them, whole."""

import contextlib
import hashlib
import json
import shutil
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, func, insert, select

from cltheory_core import NUMERICS_VERSION, configure, train
from cltheory_core.training_options import Training
from cltheory_service.runtime.home import database_of
from cltheory_service.settings import Settings
from cltheory_service.store import sweeps
from cltheory_workers.storage import open_storage
from tests.doubles import work_off
from tests.stack.service import Command

STORED = sorted(path.parent for path in Path(__file__).parent.glob("*/answers.json"))


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request):
    return request.param


@pytest.fixture
def home(stored, tmp_path):
    return shutil.copytree(stored / "home", tmp_path / "somewhere else")


@pytest.fixture
def backend(backend, home):
    """On servers, the home's rows under their own schema, for today's migrations to meet."""
    if backend:
        with contextlib.closing(database_of(Settings(**backend))) as db, db.write() as session:
            copy_rows(create_engine(f"sqlite:///{home}/cltheory.db"), session.connection())
        for path in filter(Path.is_file, (home / "storage").rglob("*")):
            key = str(path.relative_to(home / "storage"))
            open_storage(backend["storage"]).save(key, path.read_bytes())
    return backend


def copy_rows(source, target):
    (tables := MetaData()).reflect(source)
    alembic = Config(attributes={"connection": target})
    alembic.set_main_option("script_location", "cltheory_service.store:migrations")
    with source.connect() as old:
        command.upgrade(alembic, old.scalar(select(tables.tables["alembic_version"])))
        for table in (table for table in tables.sorted_tables if "number" in table.c):
            if rows := old.execute(select(table).order_by(table.c.number)).mappings().all():
                target.execute(insert(table), [{**row} for row in rows])
                target.execute(select(func.setval(f"{table.name}_number_seq", rows[-1]["number"])))


def assert_holds(now, then, where):
    """A later version may add fields, and may not change or drop one."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{where}.{key}")
    elif where.startswith("/v1/scaling") and where.endswith(".notes"):
        pass  # Advice that is worked out afresh, and not stored.
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then), where


def test_the_first_release_is_among_the_stored_homes():
    assert "0.1.0" in [path.name for path in STORED]


@pytest.mark.contract
def test_everything_reads_as_it_did(stored, api):
    for path, then in json.loads((stored / "answers.json").read_text()).items():
        response = api.get(path).raise_for_status()
        if "/artifacts/" in path:
            assert hashlib.sha256(response.content).hexdigest() == then, path
        else:
            assert_holds(response.json(), then, path)


def test_stored_data_and_parameters_still_mean_the_same_trials(api, service):
    datasets = service.state.datasets.for_specs()
    assert [data.load().info for data in datasets.values()] == [d.info for d in datasets.values()]
    for row in api.get("/v1/results?state=finished").json()["items"]:
        trial = api.get(f"/v1/trials/{row['trial_id']}").json()
        config = configure(trial["config"], seed=trial["seed"], datasets=datasets)
        if row["numerics_version"] == NUMERICS_VERSION:
            (again,) = train([config], analysers=trial["analysers"])
            assert config.fingerprint == trial["fingerprint"]
            for metric in ["train.loss", *({"norm_cv", "alignment"} & row.keys())]:
                assert again.metrics[metric] == pytest.approx(row[metric], rel=1e-3), (
                    "numerics moved"
                )


@pytest.mark.stack
@pytest.mark.slow
def test_mlflow_still_has_every_run_and_waiting_sweeps_go_on(home):
    defaults = {name: str(value) for name, value in Training()}
    with Command(home, "serve") as served:
        for sweep in served.connect().get("/v1/sweeps")["items"]:
            if sweep["state"] == "paused":
                served.post(sweep["id"], "resume")
            served.assert_mlflow_agrees(sweep["id"], **defaults)
        left = served.get(
            f"/v1/results?state=queued&state=failed&numerics_version={NUMERICS_VERSION}"
        )
        assert left["items"] == []


def test_an_old_sweep_has_a_report_and_its_weights_gain_todays_analyses(api, service):
    (sweep,) = (s for s in api.get("/v1/sweeps").json()["items"] if s["name"] == "vectors")
    url, results = f"/v1/sweeps/{sweep['id']}", f"/v1/results?sweep={sweep['id']}"
    before = api.get(results).json()
    assert "Thin shell" in api.get(f"{url}/report").text
    api.post(f"{url}/analyse", json={"analysers": ["gaussianity"]}).raise_for_status()
    work_off(service, sweeps.get(service.db, sweep["id"]))
    after = api.get(results).json()
    assert_holds(after, before, results)
    assert all("control.worst_direction_ks" in row for row in after["items"])


def test_trials_from_before_an_option_share_a_series_with_those_at_its_default(api, service):
    (sweep,) = (s["id"] for s in api.get("/v1/sweeps").json()["items"] if s["name"] == "vectors")
    more = {"parameters": {"d": [6], "precision": ["bfloat16"]}}
    api.post(f"/v1/sweeps/{sweep}/extend", json=more).raise_for_status()
    work_off(service, sweeps.get(service.db, sweep))
    found = api.get(f"/v1/scaling?sweep={sweep}&metric=train.loss&by=d").json()["series"]
    points = {s["fixed"]["precision"]: [p["d"] for p in s["points"]] for s in found}
    assert (len(found), points) == (2, {"float32": [4, 6, 8], "bfloat16": [4, 6, 8]})
