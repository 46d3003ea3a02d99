"""A real sweep's pages and report, in a real browser."""

import os
import re
import shutil
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from cltheory_service.mirror.offline import OFFLINE_MLFLOW
from tests.doubles import spec
from tests.stack.service import CLTHEORY, Command

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
]
NAME = "<img src=x onerror=alert(1)> $5 & more"
PATIENCE_MS = 240_000

pytestmark = [
    pytest.mark.stack,
    pytest.mark.slow,
    pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH"),
]


@pytest.fixture
def page():
    """Any dialog, script error or blocked resource fails the test."""
    complaints = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE).new_page()
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        for event in ("dialog", "pageerror"):
            page.on(event, lambda cause: complaints.append(cause))
        page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
        yield page
    assert complaints == []


def assert_is_the_whole_report(page):
    expect(page.get_by_role("heading", level=1)).to_contain_text(NAME)
    shell = page.locator("#claim-thin_shell details").first
    expect(shell.get_by_role("table").first).to_be_hidden()
    shell.locator("summary").click()
    expect(shell.get_by_role("table").first).to_contain_text("exponent of norm_cv in d")
    expect(page.locator(".claim")).to_have_count(6)
    expect(page.locator(".fault")).to_contain_text("NaN or infinite")
    images = page.locator("img").all()
    assert len(images) >= 8
    for image in images:
        image.scroll_into_view_if_needed()
        assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 400


MLFLOW_CLIENT = """
import sys, mlflow
(run, *_) = mlflow.search_runs([sys.argv[1]], "status = 'FINISHED'", output_format="list")
print(mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/trial.json").keys())
"""


def assert_mlflow_admits_the_token_and_the_sign_in_alone(page, served, sweep, token):
    """In a browser of its own, since MLflow's pages and a refusal both write to the console."""
    link, api = served.get(f"/v1/sweeps/{sweep}")["links"]["mlflow"], served.urls["API"]
    client = [sys.executable, "-c", MLFLOW_CLIENT, re.search(r"experiments/(\d+)", link)[1]]
    env = os.environ | OFFLINE_MLFLOW | {"MLFLOW_TRACKING_URI": served.urls["MLflow"]}
    subprocess.run(client, env=env | {"MLFLOW_TRACKING_TOKEN": token}, check=True)
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        served.request("GET", "/version", "MLflow", headers={})
    elsewhere = {"name": "home", "artifact_location": str(served.home)}
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        served.request("POST", "/ajax-api/2.0/mlflow/experiments/create", "MLflow", json=elsewhere)
    served.request("POST", "/api/2.0/mlflow/experiments/create", "MLflow", json={"name": "mine"})
    tab = page.context.browser.new_context(storage_state=page.context.storage_state()).new_page()
    tab.set_default_timeout(PATIENCE_MS)
    tab.goto(link)
    expect(tab.get_by_role("link", name="seed=0").first).to_be_visible()
    for address in (f"{api}/sweeps/{sweep}", api):
        tab.goto(address)
    tab.get_by_role("button", name="Sign out").click()
    expect(tab.get_by_label("API token")).to_be_visible()
    tab.go_back()
    expect(tab.get_by_label("API token")).to_be_visible()
    assert page.request.get(f"{served.urls['MLflow']}/version").status == 401  # The cookie's copy.
    tab.close()


def test_a_sweep_is_watched_live_and_its_saved_report_opens_with_no_service(page, home, tmp_path):
    grid = {"d": [4, 8, 16], "N": [8, 16], "temperature": [0.5, 1e-45], "steps": 20}
    make = [CLTHEORY, "token", "create", "ada"]
    token = subprocess.check_output(
        make, env=os.environ | {"CLTHEORY_HOME": home}, text=True
    ).strip()
    with Command(home, "serve", CLTHEORY_TOKEN=token, WANDB_API_KEY=token) as served:
        api, served.headers = served.connect().urls["API"], {"Authorization": f"Bearer {token}"}
        page.goto(f"{api}/sign-in")
        page.get_by_label("API token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("main")).to_contain_text("no sweep here yet")
        sweep = served.submit(spec(grid, name=NAME))
        page.get_by_role("link", name=NAME).click()  # The list has refreshed itself.
        expect(page.locator("#progress")).to_contain_text("18 finished")
        expect(page.get_by_text("Provisional")).to_have_count(0)  # The page has reloaded itself.
        assert_is_the_whole_report(page)
        for name in ("MLflow", "Ray"):
            link = page.locator("header").get_by_role("link", name=name)
            assert link.get_attribute("href").startswith(served.urls[name])
        save = [CLTHEORY, "report", sweep, "-o", tmp_path / "report.html"]
        subprocess.run(
            save, env=os.environ | {"CLTHEORY_URL": api, "CLTHEORY_TOKEN": token}, check=True
        )
        assert NAME not in served.report_in_mlflow(sweep)
        assert "Thin shell" in served.report_in_mlflow(sweep)
        assert_mlflow_admits_the_token_and_the_sign_in_alone(page, served, sweep, token)
        knowing = [p.pid for p in served.processes() if token in p.environ().values()]
        assert knowing == [served.process.pid]
    assert not any(token.encode() in f.read_bytes() for f in home.rglob("*") if f.is_file())
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert_is_the_whole_report(page)
    assert [url for url in requested if not url.startswith("data:")] == [page.url]
