"""Fixtures for all that lies above the core."""

import os
import socket

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from cltheory_api import access
from cltheory_api.access import Reach
from cltheory_api.accounts import is_own
from cltheory_api.app import create_app
from cltheory_api.server import serving
from cltheory_service.runtime.processes import ports
from cltheory_service.service import SweepService
from cltheory_service.settings import Settings
from cltheory_service.stored_state import open_state
from cltheory_workers.node import CACHE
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
        metafunc.parametrize("backend", ["local", "servers"], indirect=True)


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with S3() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    for variable in s3_server.credentials.items():
        monkeypatch.setenv(*variable)
    return s3_server


@pytest.fixture
def backend(request):
    """The settings that say where a service keeps its state."""
    if getattr(request, "param", os.environ.get("TEST_BACKEND", "local")) == "local":
        return {}
    database, bucket = map(request.getfixturevalue, ("postgresql", "s3"))
    return {"database_url": database.new_database(), "storage": bucket.new_uri()}


@pytest.fixture
def service(home, backend, monkeypatch):
    """Its MLflow is a loopback port on which nothing listens."""
    monkeypatch.setenv(CACHE, str(home / "cache"))  # For the packs that run in this process.
    with open_state(Settings(home=home, **backend)) as state, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield SweepService(state, FixedCluster(), ray_url=url, mlflow_url=url, tracking_url=url)


@pytest.fixture
def api(service, monkeypatch):
    monkeypatch.setattr(
        access, "is_own", lambda client, _: client[0] == "testclient" or is_own(client, _)
    )
    with TestClient(create_app(service, Reach()), "http://127.0.0.1") as client:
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
def url(service):
    """The API on a real loopback port."""
    with (
        ports.listen(0) as listener,
        serving(create_app(service, Reach()), listener, Reach()) as address,
    ):
        yield address


@pytest.fixture
def folder(tmp_path, images):
    for number, (x, y) in enumerate(zip(images["x_train"][:40], images["y_train"], strict=False)):
        (path := tmp_path / "tints" / "rgb"[y] / f"{number}.png").parent.mkdir(0o777, True, True)
        Image.fromarray(x).save(path)
    return tmp_path / "tints"
