import contextlib
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from cltheory_api.access import Reach
from cltheory_api.app import create_app
from cltheory_service.settings import Settings
from cltheory_service.stored_state import open_state


@pytest.fixture
def elsewhere(api, service, tmp_path):
    """Opens the API of another home, which has a database and a storage of its own."""

    @contextlib.contextmanager
    def opened():
        with open_state(Settings(home=tmp_path / "elsewhere")) as state:
            app = create_app(replace(service, state=state), Reach())
            with TestClient(app, "http://127.0.0.1") as client:
                yield client

    return opened


@pytest.fixture
def take(api):
    """Imports a file's content, and gives the sweep or the problem."""

    def send(content, query="", status=201, into=api):
        response = into.post(f"/v1/imports?{query}", content=content)
        assert response.status_code == status, response.text
        return response.json()

    return send
