"""Fixtures for all that lies above the core."""

import contextlib
import functools
import os
import shutil
import socket

import botocore.session
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from cltheory_api import access
from cltheory_api.access import Reach
from cltheory_api.accounts import is_own
from cltheory_api.app import bare_app, create_app
from cltheory_api.server import serving
from cltheory_service.runtime.places import database_of
from cltheory_service.runtime.processes import ports
from cltheory_service.service import SweepService
from cltheory_service.settings import Settings
from cltheory_service.stored_state import open_state
from cltheory_workers.node import CACHE
from cltheory_workers.storage import open_storage
from tests.doubles import FAKE_CARDS, FixedCluster, spec, submit, work_off
from tests.servers import S3, PostgreSQL


@pytest.fixture
def home(tmp_path):
    return tmp_path / "a home? 100%"


@pytest.fixture
def fake_cards(monkeypatch):
    """Gives this machine a driver, and the cards that it is called with."""
    monkeypatch.setattr("cltheory_workers.cards._NVIDIA_DRIVER", FAKE_CARDS)
    monkeypatch.setenv("PYTHONPATH", str(FAKE_CARDS), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda cards: monkeypatch.setenv("FAKE_CARDS", cards)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("contract") and "backend" in metafunc.fixturenames:
        servers = pytest.param("servers", marks=pytest.mark.long)
        metafunc.parametrize("backend", ["local", servers], indirect=True)


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    """Its clients share one loader, or each would parse Amazon's description of S3 again."""
    with pytest.MonkeyPatch.context() as patch:
        loader = functools.cache(botocore.session.create_loader)
        patch.setattr(botocore.session, "create_loader", loader)
        with S3() as server:
            yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    for variable in s3_server.credentials.items():
        monkeypatch.setenv(*variable)
    return s3_server


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    """A new home's database. To copy it costs far less than to migrate another."""
    with open_state(Settings(home=tmp_path_factory.mktemp("template"))) as state:
        return state.home.root / "cltheory.db"


@pytest.fixture(scope="session")
def postgresql_template(postgresql, tmp_path_factory):
    """The URL of such a database on the server."""
    url = postgresql.new_database()
    with contextlib.closing(database_of(Settings(database_url=url))) as db:
        db.migrate(open_storage(str(tmp_path_factory.mktemp("template"))))
    return url


@pytest.fixture
def database_url(postgresql, postgresql_template, request):
    """Empty for a test that opens it by itself."""
    if "service" in request.fixturenames:
        return postgresql.new_database(like=postgresql_template)
    return postgresql.new_database()


@pytest.fixture
def backend(request):
    """The settings that say where a service keeps its state."""
    if getattr(request, "param", os.environ.get("TEST_BACKEND", "local")) == "local":
        return {}
    database, bucket = map(request.getfixturevalue, ("database_url", "s3"))
    return {"database_url": database, "storage": bucket.new_uri()}


@pytest.fixture
def service(home, backend, sqlite_template, monkeypatch):
    """Its MLflow is a loopback port on which nothing listens."""
    monkeypatch.setenv(CACHE, str(home / "cache"))  # For the packs that run in this process.
    if not (backend or home.exists()):
        home.mkdir()
        shutil.copy(sqlite_template, home)
    with open_state(Settings(home=home, **backend)) as state, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield SweepService(state, FixedCluster(), ray_url=url, mlflow_url=url, tracking_url=url)


@pytest.fixture(scope="session")
def routes():
    """They hold no state, and FastAPI would analyse them anew for each application."""
    return bare_app().router.routes


@pytest.fixture
def new_app(service, routes):
    def make():
        app = create_app(service, Reach())
        app.router.routes[:] = routes
        return app

    return make


@pytest.fixture
def api(new_app, monkeypatch):
    monkeypatch.setattr(
        access, "is_own", lambda client, _: client[0] == "testclient" or is_own(client, _)
    )
    with TestClient(new_app(), "http://127.0.0.1") as client:
        yield client


@pytest.fixture
def ran(service):
    return lambda *args, **fields: work_off(service, submit(service, spec(*args, **fields))).id


@pytest.fixture
def rows(api):
    return lambda query="": api.get(f"/v1/results?{query}").raise_for_status().json()["items"]


@pytest.fixture
def series(api):
    return lambda query: api.get(f"/v1/scaling?{query}").raise_for_status().json()["series"]


@pytest.fixture
def url(new_app):
    """The API on a real loopback port."""
    with (
        ports.listen(0) as listener,
        serving(new_app(), listener, Reach()) as address,
    ):
        yield address


@pytest.fixture
def folder(tmp_path, images):
    for number, (x, y) in enumerate(zip(images["x_train"][:40], images["y_train"], strict=False)):
        (path := tmp_path / "tints" / "rgb"[y] / f"{number}.png").parent.mkdir(0o777, True, True)
        Image.fromarray(x).save(path)
    return tmp_path / "tints"
