"""Each stored home, unpacked afresh. The `service` fixture then opens and upgrades it."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, func, insert, select

from cltheory_service.runtime.places import database_of
from cltheory_service.settings import Settings
from cltheory_workers.storage import open_storage

STORED = sorted(path.name.removesuffix(".tar.xz") for path in Path(__file__).parent.glob("*.xz"))


@pytest.fixture(params=STORED)
def version(request):
    return request.param


@pytest.fixture
def home(version, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / f"{version}.tar.xz", tmp_path)
    return (tmp_path / "home").rename(tmp_path / "somewhere else")


@pytest.fixture
def answers(home):
    """What the API said of it, by path."""
    return json.loads(home.with_name("answers.json").read_text())


@pytest.fixture
def named(api):
    """A sweep's id."""
    return {sweep["name"]: sweep["id"] for sweep in api.get("/v1/sweeps").json()["items"]}.get


@pytest.fixture
def database_url(postgresql):
    """Empty, without even a schema."""
    return postgresql.new_database()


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
    alembic = Config(attributes={"connection": target, "storage": None})
    alembic.set_main_option("script_location", "cltheory_service.store:migrations")
    with source.connect() as old:
        command.upgrade(alembic, old.scalar(select(tables.tables["alembic_version"])))
        for table in (table for table in tables.sorted_tables if "number" in table.c):
            if rows := old.execute(select(table).order_by(table.c.number)).mappings().all():
                target.execute(insert(table), [{**row} for row in rows])
                target.execute(select(func.setval(f"{table.name}_number_seq", rows[-1]["number"])))
