"""A real sweep's pages and report, in a real browser."""

import json
import os
import re
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect

from cltheory_service.mirror.offline import OFFLINE_MLFLOW
from tests.browser import PATIENCE_MS, browsing, needs_a_browser, press, sign_in
from tests.doubles import spec
from tests.stack.service import CLTHEORY, PACED, Command, eventually

NAME = "<img src=x onerror=alert(1)> $5 & more"

pytestmark = [pytest.mark.stack, pytest.mark.slow, needs_a_browser]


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


def submit(page, document):
    page.get_by_role("navigation").get_by_role("link", name="New sweep").click()
    page.get_by_label("The spec").fill(json.dumps(document))
    press(page, "Submit")
    page.wait_for_url("**/sweeps/*")
    return page.url.rpartition("/")[2]


def watch_and_control(ada, bo, served):
    """Its owner starts, pauses and resumes a slow sweep, and another user's page follows."""

    def points(page):
        return page.evaluate("document.querySelector('.js-plotly-plot')?.data[0].x.length ?? 0")

    sweep = submit(
        ada, spec(served.held() | {"log_points": 600}, name="slow", seeds=1, analysers=[])
    )
    bo.get_by_role("link", name="slow").click()  # The list has refreshed itself.
    expect(bo.locator("#controls")).to_have_text("Only ada or an admin can change this sweep.")
    seen = eventually(lambda: points(bo))
    eventually(lambda: points(bo) > seen)
    ada.locator("#links").get_by_role("link", name="Ray").click()
    job = ada.get_by_role("link", name="this sweep's job").get_attribute("href")
    assert job == f"{served.urls['Ray']}/#/jobs/{served.actors(sweep)[0]['job_id']}"
    ada.go_back()
    press(ada, "Pause")
    expect(bo.locator("#progress")).to_contain_text("paused")
    served.release()
    press(ada, "Resume")
    expect(bo.locator("#answer")).to_contain_text("train.loss is")
    served.settled(sweep)
    bo.goto(f"{served.urls['API']}/trials/{sweep}-0")
    run = bo.get_by_role("link", name="MLflow run").get_attribute("href")
    assert run.endswith(served.trials(sweep)[0]["mlflow_run_id"])
    press(ada, "Delete", confirm="Delete")
    expect(bo.get_by_role("heading", level=1)).to_have_text(["Not Found 404"])


def test_a_sweep_is_watched_live_and_its_saved_report_opens_with_no_service(home, tmp_path):
    grid = {"d": [4, 8, 16], "N": [8, 16], "temperature": [0.5, 1e-45], "steps": 20}
    token, other = (
        subprocess.check_output(
            [CLTHEORY, "token", "create", user], env=os.environ | {"CLTHEORY_HOME": home}, text=True
        ).strip()
        for user in ("ada", "bo")
    )
    path = os.pathsep.join(filter(None, [str(PACED), os.environ.get("PYTHONPATH")]))
    env = {"CLTHEORY_TOKEN": token, "WANDB_API_KEY": token, "PYTHONPATH": path}
    with browsing() as new_page:
        with Command(home, "serve", **env) as served:
            api, served.headers = served.connect().urls["API"], {"Authorization": f"Bearer {token}"}
            page, onlooker = sign_in(new_page(), api, token), sign_in(new_page(), api, other)
            expect(page.locator("main")).to_contain_text("no sweep here yet")
            watch_and_control(page, onlooker, served)
            onlooker.close()
            sweep = submit(page, spec(grid, name=NAME))
            expect(page.locator("#progress")).to_contain_text("18 finished")
            expect(page.locator(".fault")).to_contain_text("18 diverged")
            expect(page.get_by_text("Provisional")).to_have_count(0)
            link = page.locator("#links").get_by_role("link", name="MLflow")
            assert link.get_attribute("href").startswith(served.urls["MLflow"])
            save = [CLTHEORY, "report", sweep, "-o", tmp_path / "report.html"]
            subprocess.run(
                save, env=os.environ | {"CLTHEORY_URL": api, "CLTHEORY_TOKEN": token}, check=True
            )
            assert NAME not in served.report_in_mlflow(sweep)
            assert "Thin shell" in served.report_in_mlflow(sweep)
            assert_mlflow_admits_the_token_and_the_sign_in_alone(page, served, sweep, token)
            knowing = [p.pid for p in served.processes() if token in p.environ().values()]
            assert knowing == [served.process.pid]
            page.close()
        assert not any(token.encode() in f.read_bytes() for f in home.rglob("*") if f.is_file())
        page, requested = new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert_is_the_whole_report(page)
        assert [url for url in requested if not url.startswith("data:")] == [page.url]
