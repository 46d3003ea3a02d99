"""What the pages hold, without a browser."""

import csv
import html
import io
import json
import re
import shlex
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from cltheory_api.access import Reach
from cltheory_api.app import create_app
from cltheory_api.cli.main import app
from cltheory_api.pages.visit import WHOLE_HEADER
from cltheory_service.spec.document import read_document
from tests.doubles import make_up, plant, spec, submit

NAME = "<script>alert(1)</script><a href='x'>%{y}"
BROWSER = {"Accept": "text/html"}
GRID = {"d": [4, 8, 16], "N": [8, 16, 32], "temperature": [0.2, 0.5]}


def law(p, step):
    cv = (p["temperature"] + p["seed"] / 100) / p["d"] / p["N"] ** 0.5
    return {"norm_cv": cv if step else 1, "train.loss": p["d"] / (1 + step)}


@pytest.fixture
def sweep(service):
    return plant(service, spec(GRID, name=NAME, metric={"name": "norm_cv"}), law)


def figures(page):
    return [json.loads(html.unescape(one)) for one in re.findall(r'data-figure="([^"]+)"', page)]


def listed(page):
    return re.findall(r'<tr id="(s\w+-\d+)"', page)


def code(page, name):
    return html.unescape(re.search(rf'(?s)<pre id="{name}"[^>]*>(.*?)</pre>', page)[1])


def test_no_page_names_another_host_or_holds_a_users_markup(api, service, ran, sweep):
    table = f"{NAME},N,seed,err\n" + "".join(
        f"{kind},{n},{seed},{(seed + 9) / n}\n"
        for kind in ("a", NAME)
        for n in (1, 2, 4)
        for seed in (0, 1)
    )
    imported = api.post("/v1/imports", content=table).raise_for_status().json()["id"]
    search = spec(
        {"lr": {"min": 0.01, "max": 1}}, method="random", run_cap=3, metric={"name": "train.loss"}
    )
    sweeps = [sweep, imported, ran({"temperature": [0.5, 1e-45]}, seeds=1, notes=NAME)]
    sweeps += [plant(service, search, law), plant(service, spec({"d": 5}), lambda *_: None)]
    sweeps += [submit(service, spec({"d": 6})).id]
    paths = ["/", "/new", "/data", "/docs", "/links", "/explore", "/sign-in"]
    for one in sweeps:
        paths += [f"/sweeps/{one}{tab}" for tab in ("", "/trials", "/metrics", "/setup")]
        paths += [f"/trials/{one}-0", f"/explore?sweep={one}", f"/links?sweep={one}"]
    for path in paths:
        page = api.get(path, headers=BROWSER).raise_for_status().text
        assert set(re.findall(r"(?:[\"'(=]|https?:)//([\w.-]+)", page)) <= {"127.0.0.1"}, path
        assert "default-src 'none'" in page
        assert not re.search("<script>alert|<a href='x'|<a href", page.replace('<a href="', "")), (
            path
        )
        assert not re.search("<a |<script", json.dumps(figures(page))), path
    for script in Path("api/cltheory_api/pages/static").iterdir():
        assert not re.search(r"//\w", script.read_text()), script
    for name in ("plotly.js", "swagger.js", "swagger.css"):
        assert len(api.get(f"/static/{name}").raise_for_status().content) > 100_000


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/nowhere", 404, "Not Found"),
        ("/sweeps/<b>", 404, "no sweep &#39;&lt;b&gt;"),
        ("/trials/none", 404, "no trial"),
        ("/v1/scaling?metric=nrom_cv&by=d", 422, "did you mean norm_cv"),
    ],
)
def test_an_error_is_a_page_for_a_browser_and_json_for_a_program(api, path, status, words):
    page = api.get(path, headers=BROWSER)
    assert (page.status_code, words in page.text, "All sweeps" in page.text) == (status, True, True)
    assert api.get(path).json()["status"] == status


def test_the_list_has_every_sweep_on_its_pages(api, service):
    assert "no sweep here yet" in api.get("/").text
    ids = [submit(service, spec(seeds=1)).id for _ in range(51)]
    first = api.get("/").text
    second = api.get(re.search(r'href="([^"]+)">Older', first)[1]).text
    assert re.findall(r'href="/sweeps/(\w+)"', first + second) == ids[::-1]


@pytest.mark.parametrize(
    ("lost", "badge"),
    [(0, 'finished">finished<'), (4, "finished in part"), (8, 'failed">nothing finished')],
)
def test_only_a_sweep_with_no_failure_is_green(api, service, lost, badge):
    sweep = plant(
        service,
        spec({"d": [4, 8]}),
        lambda p, s: law(p | {"temperature": 1}, s) if p["d"] > lost else None,
    )
    for path in ("/", f"/sweeps/{sweep}", f"/v1/sweeps/{sweep}/report"):
        page = api.get(path).text.partition("</style>")[2].rpartition("</style>")[2]
        assert (badge in page, "100%" in page) == (True, False)


@pytest.mark.contract
def test_the_table_ranks_filters_and_pages_as_the_results_do(api, rows, sweep):
    def ids(query):
        return listed(api.get(f"/sweeps/{sweep}/trials?{query}").text)

    stored = rows()
    assert ids("") + ids("page=2") == [row["trial_id"] for row in stored] != ids("")
    ranked = sorted(stored, key=lambda row: row["norm_cv"] * row["N"], reverse=True)
    query = "metric=norm_cv * N&order=desc"
    assert ids(query) + ids(f"{query}&page=9") == [row["trial_id"] for row in ranked]
    kept = sorted((r for r in stored if r["d"] != 8 and r["seed"] == 1), key=lambda r: r["N"])
    assert ids("d=4&d=16&where=seed%3D1&sort=N&metric=") == [row["trial_id"] for row in kept]
    refused = api.get(f"/sweeps/{sweep}/trials?temprature=1").text
    assert ("did you mean temperature" in refused, 'id="view"' in refused) == (True, True)


def test_a_cell_of_the_map_pools_no_configurations_and_leads_to_its_trials(api, rows, sweep):
    page = api.get(f"/sweeps/{sweep}/trials").text
    link, span = re.search(r'(?s)href="([^"]+d=8&amp;N=16)".*?<b>(.*?)</b>', page).groups()
    assert span == f"{0.21 / 32:.3g} to {0.51 / 32:.3g}"
    assert listed(api.get(html.unescape(link)).text) == [r["trial_id"] for r in rows("d=8&N=16")]
    ranked = api.get(f"/sweeps/{sweep}/trials?metric=train.loss").text
    assert ("is on different scales across" in ranked, "different scales" in page) == (True, False)


def test_a_page_on_many_trials_comes_at_once_and_its_body_follows(api, sweep, monkeypatch):
    monkeypatch.setattr("cltheory_api.pages.visit._MOST_AT_ONCE", 10)
    first, whole = (api.get(f"/sweeps/{sweep}", headers=h).text for h in ({}, {WHOLE_HEADER: "1"}))
    assert ("54 finished" in first, 'id="answer"' in first, 'id="answer"' in whole) == (
        True,
        False,
        True,
    )


def test_a_hurried_page_has_the_same_answer_and_is_asked_for_again(api, service, ran):
    def parts(hurry):
        page = api.get(f"/sweeps/{sweep}", headers={WHOLE_HEADER: hurry}).text
        lead = re.search(r'(?s)<section id="metric-.*?</section>', page)[0]
        return lead, 'id="verdicts"' in page, 'id="body" data-version=""' in page

    sweep = ran({"d": [4, 8, 16]}, metric={"name": "alignment"})
    first, whole, later = parts("soon"), parts("1"), parts("soon")
    assert (first, whole, later) == ((whole[0], False, True), (whole[0], True, False), whole)


def test_the_table_follows_the_specs_goal_and_reads_a_metrics_variants(api, service):
    def measure(p, step):
        return {"norm_cv": p["d"], "norm_cv:features": -p["d"]}

    aim = {"name": "norm_cv * N", "goal": "maximize"}
    sweep = plant(service, spec({"d": [4, 8]}, seeds=1, metric=aim), measure)
    for query in ("metric=norm_cv * N", "metric=norm_cv:features&order=asc"):
        assert listed(api.get(f"/sweeps/{sweep}/trials?{query}").text)[0] == f"{sweep}-1"


def test_a_plot_has_the_apis_means_intervals_control_and_fit(api, series, sweep):
    query = f"sweep={sweep}&metric=norm_cv&by=d&N=16&temperature=0.5"
    ((answer,), (plot,)) = series(query), figures(api.get(f"/explore?{query}").text)
    fit, control, *_, means = plot["data"]
    bars, points = means["error_y"], answer["points"]
    assert (means["x"], control["y"]) == ([4, 8, 16], [1, 1, 1])
    assert means["y"] == pytest.approx([0.51 / 4 / d for d in (4, 8, 16)])
    ends = np.array([-np.array(bars["arrayminus"]), bars["array"]]) + means["y"]
    assert pytest.approx(np.array([point["ci"] for point in points])) == ends.T
    assert fit["y"] == pytest.approx(0.51 / 4 / np.array(fit["x"]))
    assert (plot["layout"]["xaxis"]["type"], plot["layout"]["yaxis"]["type"]) == ("log", "log")


@pytest.mark.parametrize(
    "query",
    [
        "metric=-norm_cv * 2&by=d&N=8&N=16&range=d:4..8&predict=d:12&dataset.dim=32",
        "by=d&floor=true&step=2&layer=embedding",
        "metric=norm_cv&against=temperature%3D0.2&d=4&predict=",
    ],
)
def test_explores_command_python_and_files_give_its_answer(url, sweep, query, monkeypatch):
    with httpx.Client(base_url=url, trust_env=False, follow_redirects=True) as web:
        page = web.get(f"/explore?sweep={sweep}&{query}").text
        saves = [html.unescape(link) for link in re.findall(r'href="(/v1/[^"]+format=\w+)"', page)]
        answer = web.get(saves[0].replace("format=pdf", "format=json")).json()
        assert web.get(saves[-1]).raise_for_status().text.startswith("metric,series")
    assert [link.rpartition("=")[2] for link in saves] == ["pdf", "svg", "png", "tex", "csv"]
    assert answer["series"]
    setting, _, *words = shlex.split(code(page, "command"))
    monkeypatch.setenv(*setting.split("="))
    assert json.loads(CliRunner().invoke(app, [*words, "--json"]).output) == answer
    exec(code(page, "python"), scope := {})
    assert scope["answer"].model_dump(mode="json") == answer


def test_two_sweeps_are_overlaid_with_their_paired_difference(api, service):
    def shifted(by):
        return lambda p, step: {"norm_cv": by + (1 + p["seed"]) / p["N"]}

    one, other = (plant(service, spec({"N": [8, 16], "lr": by}), shifted(by)) for by in (0.1, 0.3))
    page = api.get(f"/explore?sweep={one}&sweep={other}&metric=norm_cv&against=sweep%3D{one}")
    assert dict(page.url.params)["baseline"] == one
    means, gaps = ([t for t in plot["data"] if "error_y" in t] for plot in figures(page.text))
    assert (len(means), gaps[0]["y"]) == (2, pytest.approx([0.2, 0.2]))
    assert [trace["hovertext"][0].split("<br>")[0] for trace in means] == [
        f"sweep={other}",
        f"sweep={one} (baseline)",
    ]


def test_a_curves_numbers_are_those_drawn_and_stored(api, sweep):
    page = api.get(f"/trials/{sweep}-0").text
    link = html.unescape(re.search(r'href="(/curves.csv[^"]+)"', page)[1])
    saved = [
        (int(r["step"]), float(r["value"])) for r in csv.DictReader(io.StringIO(api.get(link).text))
    ]
    (line,) = figures(page)[0]["data"]
    assert (
        saved
        == [*zip(line["x"], line["y"], strict=True)]
        == [(s, 4 / (1 + s)) for s in (1, 2, 3, 4)]
    )
    row = re.search(r"(?s)<td><code>norm_cv</code></td>\s*<td>(.*?)</td>\s*<td>(.*?)</td>", page)
    assert row.groups() == (f"{0.2 / 4 / 8**0.5:.4g}", "1")


def test_an_earlier_sweeps_spec_comes_back_with_its_extensions(api, service):
    def text():
        page = api.get(f"/new?where=sweep%3D{sweep.id}").text
        return html.unescape(re.search(r"(?s)<textarea[^>]*>(.*?)</textarea>", page)[1]).encode()

    document = spec({"lr": [1e-5, 0.1], "samples": "N * 4"}, name="no", notes=NAME)
    del document["parameters"]["steps"]
    sweep = submit(service, document)
    assert json.dumps(read_document(text())) == json.dumps(document)
    make_up(service, sweep, lambda *_: {})
    service.extend(sweep.id, b"parameters: {d: [8]}")
    assert len(service.plan(text()).trials) == 12
    assert (
        html.escape(Path("examples/settle.yaml").read_text()[:40])
        in api.get("/new?example=settle").text
    )


def test_a_remote_user_is_told_of_the_tunnel(api, service, sweep):
    token = {"Authorization": "Bearer " + service.state.tokens.create("ada", "ada", admin=True)}
    remote = TestClient(create_app(service, Reach(exposed=True)), "http://box:8000", headers=token)
    port = service.ray_url.rpartition(":")[2]
    assert f"-L {port}:127.0.0.1:{port} box" in remote.get("/links").text
    pages = remote.get(f"/sweeps/{sweep}"), api.get(f"/sweeps/{sweep}", headers=token)
    assert ["needs a tunnel" in page.text for page in pages] == [True, False]


def test_the_dry_run_of_a_random_search_says_if_it_could_not_be_ranked(api):
    document = spec({"d": [4, 8]}, method="random", run_cap=2, metric={"name": "norm_cv"})
    assert "norm_cv is on different scales across d" in api.post("/new", json=document).text
