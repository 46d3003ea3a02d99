"""Tokens, owners, and signing in."""

import json
import logging
import socket
import sys
from pathlib import Path

import httpx
import pytest
from fastapi.testclient import TestClient

from cltheory_api.access import KEY_HEADER, Reach, seal
from cltheory_api.accounts import is_own
from cltheory_api.app import create_app
from cltheory_service.errors import Unavailable
from cltheory_service.runtime.logs import JsonLines
from cltheory_service.settings import Settings
from cltheory_service.stored_state import open_state
from tests.doubles import spec, submit
from tests.stack.service import as_nobody, needs_another_account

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
    pages += ["/trials/{trial_id}", "/explore", "/new", "/data", "/links", "/curves.csv"]
    for method, path in ROUTES + [("get", page) for page in pages]:
        for headers in ({}, {"Authorization": "Bearer clt_wrong"}):
            status = api.request(method, path.format(**ids), headers=headers).status_code
            assert status == (200 if path in ("/healthz", "/readyz") else 401), path


def test_everybody_reads_and_only_the_owner_or_an_admin_changes(api, by, ids, npz, images):
    api.put("/v1/datasets/mine", content=npz(**images).read_bytes(), **by("ada"))
    anybodys = ("/v1/sweeps", "/v1/imports", "/v1/sweeps/{sweep_id}/claims")
    changes = [(m, path.format(**ids)) for m, path in ROUTES if m != "get" and path not in anybodys]
    url = f"/v1/sweeps/{ids['sweep_id']}"
    before = api.get(url, **by("bo")).json()
    assert [api.request(*change, **by("bo")).status_code for change in changes] == [403] * 13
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
    assert service.state.tokens.signed_in([cookie[1:]]) is None
    for name in secrets:
        service.state.tokens.revoke(name)
    assert api.get(page).status_code == 401


def test_a_cookie_writes_only_with_its_key_and_from_our_own_pages(api, secrets, ids):
    def pause(**headers):
        return api.post(f"/v1/sweeps/{ids['sweep_id']}/pause", headers=headers).status_code

    page = api.post("/sign-in", data={"token": secrets["ada"], "key": "k3y"})
    (cookie,) = api.cookies.values()
    assert ("k3y" in page.text + cookie, page.headers["X-Frame-Options"]) == (False, "SAMEORIGIN")
    guesses = ("", "other", cookie, cookie.partition(".")[2])
    assert [pause(), *(pause(**{KEY_HEADER: guess}) for guess in guesses)] == [401] * 5
    resealed = {
        "Cookie": f"cltheory={cookie.partition('.')[0]}{seal('other')}",
        KEY_HEADER: "other",
    }
    assert pause(**resealed) == 401
    assert pause(**{KEY_HEADER: "k3y", "Origin": "http://127.0.0.1:9999"}) == 403
    assert pause(**{KEY_HEADER: "k3y", "Origin": "http://127.0.0.1"}) == 200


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
    client = TestClient(create_app(service, Reach(**options)))
    assert client.get("/v1/sweeps", headers=headers | by("ada")["headers"]).status_code == status


@pytest.mark.parametrize("options", [{"exposed": True}, {"hosts": ["lab.example"]}])
def test_a_service_that_others_reach_is_closed_even_with_no_token_made(service, options):
    client = TestClient(create_app(service, Reach(**options)), "http://127.0.0.1")
    assert client.get("/v1/sweeps").status_code == 401


def test_a_token_that_strays_into_a_log_is_blanked(secrets):
    record = logging.makeLogRecord({"msg": f"no sweep {secrets['ada']}\nhere", "sweep_id": "s1"})
    entry = json.loads(JsonLines().format(record))
    assert (entry["event"], entry["sweep_id"]) == ("no sweep [token]\nhere", "s1")


@pytest.mark.contract
def test_signing_out_ends_that_cookie_alone_and_no_page_is_kept(api, secrets):
    def status(cookie):
        return api.get("/", headers={"Cookie": f"cltheory={cookie}"}).status_code

    cookies = []
    for _ in range(2):
        page = api.post("/sign-in", data={"token": secrets["ada"]})
        cookies += api.cookies.values()
    api.post("/sign-out")
    assert ([*map(status, cookies)], page.headers["Cache-Control"]) == ([200, 401], "no-store")


def test_an_event_stream_ends_with_the_first_token(url, service):
    sweep = submit(service, spec())
    with httpx.stream("GET", f"{url}/v1/sweeps/{sweep.id}/events", trust_env=False) as stream:
        lines = stream.iter_lines()
        assert next(lines) == "event: progress"
        service.state.tokens.create("ada", "ada", admin=True)
        assert not [line for line in lines if line.startswith("event")]


@needs_another_account
def test_with_no_token_made_only_the_services_own_account_gets_in(url, service):
    def theirs(*options):
        return as_nobody("curl", "-s", "-w", "%{http_code}", *options, f"{url}/v1/sweeps")

    with httpx.Client(trust_env=False) as own:
        mine = own.get(f"{url}/v1/sweeps").raise_for_status().extensions["network_stream"]
        host, port = mine.get_extra_info("client_addr")
        for options in ([], ["-X", "POST"], ["-H", f"X-Forwarded-For: {host}:{port}"]):
            assert "only the account that started" in theirs(*options)
    token = service.state.tokens.create("bo", "bo", admin=False)
    assert theirs("-H", f"Authorization: Bearer {token}").endswith("200")


@pytest.mark.parametrize(
    ("family", "platform"),
    [(socket.AF_INET, sys.platform), (socket.AF_INET6, sys.platform), (socket.AF_INET, "darwin")],
)
def test_a_connection_is_its_accounts_until_it_is_closed(family, platform, monkeypatch):
    """The kernel lists a closed one as root's."""
    if family == socket.AF_INET6 and not socket.has_dualstack_ipv6():
        pytest.skip("this machine has no IPv6")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(family) as client:
        port = server.getsockname()[1]
        client.connect(("127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1", port))
        accepted, origin = server.accept()
        with accepted, monkeypatch.context() as patch:
            patch.setattr(sys, "platform", platform)
            assert is_own(origin, accepted.getsockname())
            client.close()
            assert not is_own(origin, accepted.getsockname())


def test_a_home_is_private_even_if_it_was_not_and_a_public_folder_is_no_home(tmp_path):
    for name, mode in (("old", 0o755), ("public", 0o1777)):
        (tmp_path / name / "earlier").mkdir(parents=True)
        (tmp_path / name).chmod(mode)
    for home in (tmp_path / "old", tmp_path / "new"):
        with open_state(Settings(home=home)):
            assert home.stat().st_mode & 0o777 == 0o700
    with (
        pytest.raises(Unavailable, match="everybody's folder"),
        open_state(Settings(home=tmp_path / "public")),
    ):
        pass


def test_another_ports_page_cannot_use_the_cookie(service, secrets):
    client = TestClient(create_app(service, Reach(hosts=["lab.example"])), "http://lab.example")
    client.post("/sign-in", data={"token": secrets["ada"]})
    origins = "http://lab.example", "http://lab.example:8888"
    assert [client.get("/", headers={"Origin": o}).status_code for o in origins] == [200, 401]
