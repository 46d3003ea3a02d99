"""The life of a lab's cluster. The tests share it, and the last one replaces it."""

import io
import json
import ssl
import subprocess

import httpx
import numpy as np
import pytest

import cltheory
from cltheory_core import configure, train
from cltheory_workers.storage import open_storage
from deploy.rehearsal.calm import assert_equals_a_calm_run
from deploy.rehearsal.cluster import Cluster
from deploy.rehearsal.images import ROOT
from deploy.rehearsal.network import Bridge, Namespace
from tests.doubles import spec
from tests.servers import S3
from tests.stack.service import eventually

SMALL = {"CLTHEORY_WORKER_CPUS": "1", "CLTHEORY_CHECKPOINT_SECONDS": "2"}


@pytest.fixture(scope="module")
def backups(tmp_path_factory):
    return {"CLTHEORY_BACKUPS": str(tmp_path_factory.mktemp("backups"))}


@pytest.fixture(scope="module")
def cluster(projects, backups):
    project = projects("docker-compose.yml", **SMALL, **backups)
    project.up()
    return Cluster(project)


def test_it_comes_up_with_two_workers_asks_for_tokens_and_its_links_open(cluster):
    assert set(cluster.get("/readyz")["checks"].values()) == {"ok"}
    assert len(cluster.until(lambda: cluster.nodes()[1:])) == 1
    for place, path in (("API", "/v1/sweeps"), ("MLflow", "/"), ("Ray", "/api/v0/nodes")):
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            cluster.request("GET", path, place, headers={})
    sweep = cluster.submit(spec(seeds=1))
    cluster.assert_mlflow_agrees(sweep)
    for link in cluster.get(f"/v1/sweeps/{sweep}")["links"].values():
        assert link.startswith("http://localhost:")
        headers = {} if ":8265/" in link else cluster.headers
        httpx.get(link, headers=headers, timeout=60, trust_env=False).raise_for_status()
    join = "CLTHEORY_RAY_TOKEN=wrong", "cltheory", "node", "join", "ray-head"
    status, output = cluster.project.run("ray-worker", "env", *join)
    assert (status, "missing or wrong" in output) == (1, True)
    listening = (p.net_connections("inet") for p in cluster.project["mlflow"].processes()[1:])
    assert not [one for some in listening for one in some if one.status == "LISTEN"]
    inside = [p for c in cluster.project.containers for p in c.processes()[1:2]]
    assert {process.uids().effective for process in inside} == {999, 10001}


def assert_rays_token_leads_to_no_credential_of_the_api(cluster):
    api, drivers = cluster.project["api"], cluster.project["drivers"]
    hosts = {node["node_ip"] for node in cluster.ray("nodes")}
    assert (drivers.addresses["ray"] in hosts, api.addresses["ray"] in hosts) == (True, False)
    held = cluster.secrets_held_by(drivers)
    assert api.exec("cat", "/secrets/api/database-password").stdout.strip() not in held
    assert cluster.token not in held
    assert drivers.exec("ls", "/data/socket").stdout == ""
    ask = "import psycopg, os; psycopg.connect(os.environ['CLTHEORY_DATABASE_URL']).execute"
    refused = drivers.exec("python", "-c", f"{ask}('SELECT * FROM tokens')", check=False)
    assert "permission denied for table tokens" in refused.stderr


def test_a_sweep_outlives_a_worker_the_database_and_the_head(cluster):
    project, gate = cluster.project, "/data/storage/gate"
    crawling = {"objective": "paced", "paced.until": gate, "d": [4, 5, 6], "steps": 2000}
    sweep = cluster.submit(spec(crawling, seeds=1, name="faults"))

    first = cluster.busy(sweep, hosts=2)
    assert first.keys() == {worker.name for worker in project.replicas["ray-worker"]}
    worker, api = project["ray-worker"], project["api"]
    held = cluster.secrets_held_by(worker)
    assert cluster.ray_token in held
    assert api.exec("cat", "/secrets/api/database-password").stdout.strip() not in held
    assert "postgresql" not in held
    assert worker.exec("getent", "hosts", "postgres", check=False).returncode
    assert_rays_token_leads_to_no_credential_of_the_api(cluster)

    victim = cluster.busy(sweep, hosts=2)[worker.name]
    worker.crash()
    cluster.until(lambda: cluster.get(f"/v1/trials/{victim['id']}")["attempt"] > victim["attempt"])

    cluster.busy(sweep, hosts=2)
    project["postgres"].stop()
    with pytest.raises(httpx.HTTPStatusError, match="503"):
        cluster.get(f"/v1/sweeps/{sweep}")
    assert not any(project[name].is_healthy() for name in ("postgres", "mlflow", "api"))
    project["postgres"].start()

    cluster.busy(sweep, hosts=1)
    before, service = {node["id"] for node in cluster.until(cluster.nodes)}, api.process
    project["ray-head"].crash()
    cluster.until(lambda: len({node["id"] for node in cluster.nodes()} - before) == 2)

    api.exec("touch", gate)
    cluster.until(lambda: cluster.get(f"/v1/sweeps/{sweep}")["ended_at"])
    assert {trial["state"] for trial in cluster.trials(sweep)} == {"finished"}
    cluster.assert_mlflow_agrees(sweep)
    assert len(cluster.runs(sweep, "ALL")) == len(cluster.trials(sweep))
    log = map(json.loads, api.exec("cat", "/data/drivers/logs/service.log").stdout.splitlines())
    ends = [
        e["trial_id"] for e in log if (e["event"], e.get("sweep_id")) == ("trial finished", sweep)
    ]
    assert len(ends) == len(set(ends))
    assert api.process is service

    trial = cluster.get(f"/v1/trials/{victim['id']}")
    assert trial["provenance"]["resumed_from"][0]["step"] > 0
    assert_equals_a_calm_run(cluster, trial)
    project.wait()


def test_a_worker_with_other_numerics_or_other_storage_is_refused(cluster, tmp_path):
    project = cluster.project
    where = "import importlib.util as u; print(u.find_spec('cltheory_core.config').origin)"
    module = project["api"].exec("python", "-c", where).stdout.strip()
    source = (ROOT / "cltheory_core/config.py").read_text()
    (tmp_path / "config.py").write_text(f"{source}\nNUMERICS_VERSION += 1\n")
    (tmp_path / "unshared").mkdir()
    odd = {
        "so it would give other numbers": {module: (tmp_path / "config.py", True)},
        "is not the service's storage": {"/data/storage": (tmp_path / "unshared", False)},
    }
    workers = {words: project.create("ray-worker", mounts) for words, mounts in odd.items()}
    for worker in workers.values():
        worker.start()
    cluster.until(lambda: len(cluster.nodes("refused")) == 2)
    refusals = {node["host"]: node["refusal"] for node in cluster.nodes("refused")}
    sweep = cluster.submit(spec({"d": [3, 5, 6, 7]}, seeds=1, analysers=[]))
    cluster.settled(sweep)
    for trial in cluster.trials(sweep):
        assert (trial["state"], trial["attempt"]) == ("finished", 1)
        assert trial["provenance"]["host"] not in refusals
    for words, worker in workers.items():
        assert words in refusals[worker.name]
        assert (words in worker.log.read_text(), worker.is_healthy()) == (True, False)
        project.remove(worker)


def test_behind_the_example_proxy_the_links_and_the_cookie_are_for_https(cluster, tmp_path):
    key, certificate = tmp_path / "lab.key", tmp_path / "lab.crt"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    example = (ROOT / "deploy/nginx.conf").read_text().replace("/etc/nginx", str(tmp_path))
    whole = f"daemon off; user root; pid pid; events {{}} http {{ access_log off;\n{example}}}"
    (tmp_path / "nginx.conf").write_text(whole)
    nginx = subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
    try:
        eventually((tmp_path / "pid").exists)
        trusted = ssl.create_default_context(cafile=certificate)
        with httpx.Client(base_url="https://localhost", verify=trusted, trust_env=False) as browser:
            search = "https://localhost:5443/api/2.0/mlflow/experiments/search?max_results=1"
            assert browser.get(search).status_code == 401
            form = {"data": {"token": cluster.token}, "headers": {"Origin": "https://localhost"}}
            assert "Secure" in browser.post("/sign-in", **form).headers["set-cookie"]
            links = browser.get("/v1/sweeps").json()["items"][0]["links"]
            assert links["report"].startswith("https://localhost/")
            browser.get("https://localhost:8443/").raise_for_status()
            browser.get(search).raise_for_status()
    finally:
        nginx.terminate()
        nginx.wait()


def assert_one_trial_trains_on_both_machines(cluster):
    """Each has one CPU, so the two workers cannot share one."""
    trial = {"dataset": "digits", "cnn.width": 2, "N": 33, "steps": 20, "optimiser": "sgd"}
    team = {"seeds": 1, "analysers": [], "resources": {"workers": 2}}
    sweep = cluster.submit({"parameters": trial} | team)
    assert cluster.settled(sweep)["trials"]["finished"] == 1
    (row,) = cluster.get(f"/v1/results?sweep={sweep}")["items"]
    (alone,) = train([configure(trial)], analysers={})
    assert {name: row[name] for name in alone.metrics} == pytest.approx(alone.metrics, abs=1e-5)


def move_in_a_home(project, folder):
    """Gives a row of its results."""
    study = cltheory.run(spec({"d": 11}, seeds=1), home=folder / "home", progress=False)
    with subprocess.Popen(["tar", "-cC", folder / "home", "."], stdout=subprocess.PIPE) as tar:
        status, output = project.run("move", stdin=tar.stdout)
    assert (status, "gives the same results" in output) == (0, True), output
    return study.results().iloc[0][["sweep_id", "train.loss"]].to_dict()


def test_a_backup_goes_on_elsewhere_on_s3_and_another_machine_joins(
    cluster, projects, machine, backups, monkeypatch, tmp_path
):
    file = io.BytesIO()
    np.savez(file, x_train=np.random.default_rng(0).normal(size=(200, 16)))
    digest = cluster.request("PUT", "/v1/datasets/own", content=file.getvalue()).json()["data_hash"]
    old, results = cluster.project, cluster.get("/v1/results")
    ended = [sweep["id"] for sweep in cluster.get("/v1/sweeps")["items"]]
    waiting = cluster.submit({"parameters": {"dataset": "own", "N": [8, 16]}, "analysers": []})
    cluster.post(waiting, "pause")
    gate = "/data/home/gate"
    crawling = {"objective": "paced", "paced.until": gate, "d": 9, "steps": 2000}
    underway = cluster.submit(spec(crawling, seeds=1))
    cluster.busy(underway, hosts=1)
    status, name = old.run("archive", "backup")
    assert status == 0, name
    assert cluster.get(f"/v1/sweeps/{underway}")["state"] == "running"
    assert "is not empty" in old.run("archive", "restore", name)[1]
    old.down()

    lan, box = Bridge(machine), Namespace()
    address = lan.attach(box)
    with S3(host=lan.gateway) as s3:
        uri = s3.new_uri()
        shared = {key.replace("AWS", "CLTHEORY_S3"): v for key, v in s3.credentials.items()}
        shared |= SMALL | {"CLTHEORY_HEAD": lan.gateway}
        files = "docker-compose.yml", "deploy/compose.lan.yml"
        new = projects(*files, CLTHEORY_STORAGE=uri, CLTHEORY_WORKERS="1", **shared, **backups)
        status, output = new.run("archive", "restore", name)
        assert status == 0, output
        for variable in s3.credentials.items():
            monkeypatch.setenv(*variable)
        restored = new.folder / "volumes/storage"
        for path in (path for path in restored.rglob("*") if path.is_file()):
            open_storage(uri).save(str(path.relative_to(restored)), path.read_bytes())
        stored = move_in_a_home(new, tmp_path)
        new.up()
        new["ray-worker"].exec("touch", gate)
        again = Cluster(new, cluster.token)
        assert again.ray_token != cluster.ray_token
        assert again.get("/v1/results")["items"][: len(results["items"])] == results["items"]
        for sweep in (*ended, underway, stored["sweep_id"]):
            again.assert_mlflow_agrees(sweep)
        resumed = again.get(f"/v1/trials/{underway}-0")
        assert (resumed["state"], bool(resumed["provenance"]["resumed_from"])) == ("finished", True)
        (row,) = again.get(f"/v1/results?sweep={stored['sweep_id']}")["items"]
        assert row["train.loss"] == stored["train.loss"]

        node = projects(
            "deploy/compose.node.yml", on=box, CLTHEORY_RAY_TOKEN=again.ray_token, **shared
        )
        node.up()
        again.until(lambda: {node["address"] for node in again.nodes()} == {lan.gateway, address})
        assert_one_trial_trains_on_both_machines(again)
        new["ray-worker"].stop()
        again.until(lambda: [node["address"] for node in again.nodes()] == [address])
        again.post(waiting, "resume")
        again.assert_mlflow_agrees(waiting)
        worker = node["ray-worker"]
        assert {(t["state"], t["provenance"]["host"]) for t in again.trials(waiting)} == {
            ("finished", worker.name)
        }
        assert worker.exec("ls", "/data/home/cache/datasets").stdout.split() == [f"{digest}.npz"]
        reach = "curl", "-s", "--max-time", "5", f"telnet://{lan.gateway}:5432"
        assert worker.exec(*reach, check=False).returncode == 7  # Nothing listens there.
