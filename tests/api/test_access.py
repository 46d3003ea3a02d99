"""Tokens, owners, and signing in."""

import json
import logging
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from cltheory_api.app import create_app
from cltheory_service.runtime.logs import JsonLines
from tests.doubles import spec

PATHS = json.loads(Path("docs/openapi.json").read_text())["paths"]
ROUTES = [(method, path) for path in PATHS for method in PATHS[path]]
PAGE = {"Accept": "text/html"}


@pytest.fixture
def secrets(service):
    return {
        name: service.state.tokens.create(name, name, admin=name == "root")
        for name in ("ada", "bo", "root")
    }


@pytest.fixture
def by(secrets):
    return lambda name: {"headers": {"Authorization": f"Bearer {secrets[name]}"}}


@pytest.fixture
def ids(api, by):
    sweep = api.post("/v1/sweeps", json=spec(), **by("ada")).json()["id"]
    return {"sweep_id": sweep, "trial_id": f"{sweep}-0", "name": "mine"}


def test_without_a_token_only_the_probes_answer(api, ids):
    pages = ["/", "/docs", "/openapi.json", "/sweeps/{sweep_id}", "/sweeps/{sweep_id}/progress"]
    for method, path in ROUTES + [("get", page) for page in pages]:
        for headers in ({}, {"Authorization": "Bearer clt_wrong"}):
            status = api.request(method, path.format(**ids), headers=headers).status_code
            assert status == (200 if path in ("/healthz", "/readyz") else 401), path


def test_everybody_reads_and_only_the_owner_or_an_admin_changes(api, by, ids, npz, images):
    api.put("/v1/datasets/mine", content=npz(**images).read_bytes(), **by("ada"))
    changes = [(m, path.format(**ids)) for m, path in ROUTES if m != "get" and path != "/v1/sweeps"]
    url = f"/v1/sweeps/{ids['sweep_id']}"
    before = api.get(url, **by("bo")).json()
    assert [api.request(*change, **by("bo")).status_code for change in changes] == [403] * 10
    assert (api.get(url, **by("bo")).json(), before["owner"]) == (before, "ada")
    assert api.post(f"{url}/pause", **by("ada")).json()["state"] == "paused"
    assert api.post(f"{url}/cancel", **by("root")).json()["state"] == "cancelled"


def test_two_users_may_choose_the_same_idempotency_key(api, by):
    def send(name):
        headers = by(name)["headers"] | {"Idempotency-Key": "1"}
        return api.post("/v1/sweeps", json=spec(program="a.py"), headers=headers).json()["id"]

    assert send("ada") == send("ada") != send("bo")


def test_a_browser_signs_in_to_read_and_its_cookie_is_no_token(api, service, secrets, ids):
    page = f"/sweeps/{ids['sweep_id']}"
    assert f'name="next" value="{page}"' in api.get(page, headers=PAGE).text
    assert api.post("/sign-in", data={"token": "wrong"}).status_code == 401
    signed_in = api.post("/sign-in", data={"token": secrets["ada"] + " ", "next": page})
    assert (signed_in.status_code, signed_in.url.path) == (200, page)
    (cookie,) = api.cookies.values()
    assert "HttpOnly" in signed_in.history[0].headers["set-cookie"]
    assert api.get("/v1/sweeps", headers={"Authorization": f"Bearer {cookie}"}).status_code == 401
    assert api.post(f"/v1{page}/cancel").status_code == 401
    assert service.state.tokens.pass_holder("3" + cookie[1:]) is None
    for name in secrets:
        service.state.tokens.revoke(name)
    assert api.get(page).status_code == 401


@pytest.mark.parametrize("elsewhere", ["//site.example", "https://site.example", "/\\site.example"])
def test_signing_in_leads_to_no_other_site(api, secrets, elsewhere):
    form = {"token": secrets["ada"], "next": elsewhere}
    assert api.post("/sign-in", data=form, follow_redirects=False).headers["location"] == "/"


@pytest.mark.parametrize(
    ("options", "headers", "status"),
    [
        ({}, {"Host": "lab.example"}, 403),
        ({"hosts": ["lab.example"]}, {"Host": "lab.example", "Origin": "https://lab.example"}, 200),
        ({"hosts": ["lab.example"]}, {"Host": "site.example"}, 403),
        ({"exposed": True}, {"Host": "box:8000", "Origin": "http://box:8000"}, 200),
        ({"exposed": True}, {"Host": "box:8000", "Origin": "http://site.example"}, 403),
    ],
)
def test_a_token_does_not_excuse_a_foreign_site(service, by, options, headers, status):
    client = TestClient(create_app(service, **options))
    assert client.get("/v1/sweeps", headers=headers | by("ada")["headers"]).status_code == status


@pytest.mark.parametrize("options", [{"exposed": True}, {"hosts": ["lab.example"]}])
def test_a_service_that_others_reach_is_closed_even_with_no_token_made(service, options):
    client = TestClient(create_app(service, **options), "http://127.0.0.1")
    assert client.get("/v1/sweeps").status_code == 401


def test_a_token_that_strays_into_a_log_is_blanked(secrets):
    record = logging.makeLogRecord({"msg": f"no sweep {secrets['ada']}\nhere", "sweep_id": "s1"})
    entry = json.loads(JsonLines().format(record))
    assert (entry["event"], entry["sweep_id"]) == ("no sweep [token]\nhere", "s1")
