"""Sweeps over HTTP, through real Ray and real MLflow. The one GPU is Ray's fake."""

import contextlib
import dataclasses
import os
import shutil
import sqlite3
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import psutil
import pytest

from cltheory_core import configure, train
from cltheory_service.mirror import whole_runs
from cltheory_service.mirror.worker import connect
from cltheory_service.runtime.processes import fork_server
from cltheory_service.store import outbox, sweeps
from tests.doubles import spec, submit, work_off
from tests.plugins import EXAMPLE
from tests.stack.service import (
    ENDLESS,
    PACED,
    Command,
    as_nobody,
    eventually,
    needs_another_account,
)

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("stack")]

ON_CPU = {"resources": {"gpu": 0}}
BARE = ON_CPU | {"analysers": []}
"""For tests of scheduling: analysers would cost each sweep seconds, most of them for its report."""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    """The folder into which pip has installed the manual's example. It builds in a copy."""
    folder = tmp_path_factory.mktemp("plugin")
    source, site = shutil.copytree(EXAMPLE, folder / "source"), folder / "site"
    options = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return site


@pytest.fixture(scope="module")
def served(tmp_path_factory, plugin):
    path = os.pathsep.join(filter(None, [str(plugin), str(PACED), os.environ.get("PYTHONPATH")]))
    home = tmp_path_factory.mktemp("serve") / "home"
    with Command(home, "serve", CLTHEORY_CPUS="2", CLTHEORY_GPUS="1", PYTHONPATH=path) as command:
        yield command.connect()


def cancel(served, sweep):
    served.request("POST", f"/v1/sweeps/{sweep}/cancel")


@pytest.fixture(autouse=True)
def _free_the_cluster(served):
    yield
    for sweep in served.get("/v1/sweeps")["items"]:
        if not sweep["ended_at"]:
            cancel(served, sweep["id"])


def test_the_stack_is_ready_on_loopback_only_and_ray_asks_for_its_token(served):
    assert set(served.get("/readyz")["checks"].values()) == {"ok"}
    sockets = [c for process in served.processes() for c in process.net_connections("inet")]
    listening = {c.laddr.ip for c in sockets if c.status == psutil.CONN_LISTEN}
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert len(sockets) > 10
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        served.request("GET", "/api/v0/nodes", "Ray")
    (head,) = (
        p
        for p in served.processes()
        if p.cmdline()[2:] == ["cltheory_service.cluster.embedded_head"]
    )
    for private in (served.home, served.home / "ray-token", Path(head.cwd())):
        assert private.stat().st_mode & 0o077 == 0


@needs_another_account
def test_another_account_finds_no_way_to_the_api_or_to_mlflow(served):
    for place, path in (("API", "/v1/sweeps"), ("MLflow", "/"), ("MLflow", "/version")):
        served.request("GET", path, place)
        assert "only the account that started" in as_nobody("curl", "-s", served.urls[place] + path)
    server = served.running("uvicorn", "--uds")[-1]
    assert server.net_connections("inet") == []
    socket = server.cmdline()[server.cmdline().index("--uds") + 1]
    assert "Permission denied" in as_nobody("ls", socket)


def test_mlflows_assistant_which_runs_commands_answers_nobody(served):
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        served.request(
            "POST", "/ajax-api/3.0/mlflow/assistant/message", "MLflow", json={"message": ""}
        )


def test_a_deleted_sweeps_weights_leave_mlflow_and_the_disk(served):
    def weights():
        return sum("weights.safetensors" in files for _, _, files in os.walk(served.home))

    before, sweep = weights(), served.submit(spec({"d": 3}, seeds=1, **BARE))
    served.assert_mlflow_agrees(sweep)
    path = (
        f"/get-artifact?run_id={served.trials(sweep)[0]['mlflow_run_id']}&path=weights.safetensors"
    )
    assert weights() == before + 2
    served.request("DELETE", f"/v1/sweeps/{sweep}")
    eventually(lambda: weights() == before)
    with pytest.raises(httpx.HTTPStatusError):
        served.request("GET", path, "MLflow")


def test_a_sweep_gives_the_cores_numbers_in_sql_and_in_mlflow(served):
    name = "--it's <b>$5</b> & `ü`"
    parameters = {"d": [4, 8, 16], "temperature": [0.5, 1e-45], "steps": 30}
    sweep = served.submit(spec(parameters, name=name, seeds=2, **ON_CPU))
    counts = served.settled(sweep)["trials"]
    assert (counts["finished"], counts["diverged"]) == (6, 6)
    served.assert_mlflow_agrees(sweep)
    assert served.mlflow("experiments/get-by-name", experiment_name=f"{name} ({sweep})")
    assert f"{name} ({sweep})" in [job["metadata"].get("job_name") for job in served.ray("jobs")]

    trial = served.trials(sweep)[0]
    (direct,) = train(
        [configure(trial["config"], seed=trial["seed"])], analysers=trial["analysers"]
    )
    row = served.get(f"/v1/results?sweep={sweep}")["items"][0]
    assert {metric: row[metric] for metric in direct.metrics} == pytest.approx(
        direct.metrics, rel=1e-3
    )
    healthy, sick = served.get(f"/v1/scaling?sweep={sweep}&metric=norm_cv&by=d")["series"]
    assert healthy["fit"]["exponents"]["d"]["value"] == pytest.approx(-0.45, abs=0.15)
    assert (sick["fit"], sick["excluded"]) == (None, {"diverged": 6})


@pytest.mark.slow
def test_analyses_of_stored_weights_run_on_ray_and_reach_mlflow_and_its_report(served):
    shell = {"gaussianity": {"samples": 256}}
    sweep = served.submit(spec(seeds=2, analysers=[shell], analyse_at=[2], **ON_CPU))
    assert "uniformity_gap was not measured" in served.report_in_mlflow(sweep)
    first_runs = [trial["mlflow_run_id"] for trial in served.trials(sweep)]
    requests = [
        {"analysers": [{"alignment": {"samples": 256}}]},
        {"analysers": [{"gaussianity": {"samples": 512}}], "replace": True},
    ]
    for body in requests:
        served.request("POST", f"/v1/sweeps/{sweep}/analyse", json=body)
        served.assert_mlflow_agrees(sweep)
        assert served.settled(sweep)["analyses"]["finished"] == 2
        assert "uniformity_gap was not measured" not in served.report_in_mlflow(sweep)
        kept = [trial["mlflow_run_id"] for trial in served.trials(sweep)] == first_runs
        assert kept == ("replace" not in body)
    assert served.get(f"/v1/results?sweep={sweep}")["items"][0]["normality_samples"] == 512


def test_an_installed_plug_in_is_swept_under_its_version(served):
    objectives = served.get("/v1/catalog")["objectives"]
    packages = {one["name"]: one["package"] for one in objectives if one["package"]}
    assert packages.keys() == {"paced", "spectral"}
    assert (package := packages["spectral"])[:-12] == "cltheory-spectral==1.0.0+src."
    parameters = {"objective": "spectral", "spectral.repulsion": [1, 2], "augmentation_strength": 0}
    training = {"N": 256, "steps": 400, "learning_rate": 0.01}
    sweep = served.submit(spec(parameters | training, seeds=1, **BARE))
    assert served.settled(sweep)["trials"]["finished"] == 2
    served.assert_mlflow_agrees(sweep)
    for row in served.get(f"/v1/results?sweep={sweep}")["items"]:
        # With equal views, the optimum has the covariance I / repulsion.
        assert row["train.loss"] == pytest.approx(-row["d"] / row["spectral.repulsion"], rel=0.1)
        assert row["spectral.package"] == package
        origin = served.get(f"/v1/trials/{row['trial_id']}")["provenance"]
        assert origin["versions"]["cltheory-spectral"] == package.partition("==")[2]


def test_an_uploaded_data_set_reaches_the_workers(served, npz, images):
    served.request("PUT", "/v1/datasets/tints", content=npz(**images).read_bytes())
    parameters = {"dataset": "tints", "N": 16, "steps": 5}
    sweep = served.submit({"parameters": parameters, "seeds": 1, **ON_CPU})
    served.settled(sweep)
    assert served.get(f"/v1/results?sweep={sweep}")["items"][0]["knn_accuracy"] > 0.9


@pytest.mark.parametrize(("fraction", "at_once"), [(0.5, 2), (0.6, 1), (1, 1)])
def test_packs_share_a_gpu_by_their_fraction(served, fraction, at_once):
    four_packs = spec(ENDLESS | {"d": [2, 3, 4, 5]}, seeds=1, analysers=[])
    sweep = served.submit(four_packs | {"resources": {"cpu": 0.25, "gpu": fraction}})
    eventually(lambda: len(served.training(sweep)) == at_once)
    assert {tuple(trial["provenance"]["gpu_ids"]) for trial in served.training(sweep)} == {("0",)}
    held = [fraction in actor["required_resources"].values() for actor in served.actors(sweep)]
    assert held == [True] * at_once
    assert served.get(f"/v1/sweeps/{sweep}")["trials"]["queued"] == 4 - at_once
    cancel(served, sweep)
    eventually(lambda: not served.actors(sweep))


def test_drivers_and_workers_are_forks_and_outlive_their_servers(served):
    def servers():
        (_, head) = served.running("cltheory_service.cluster.embedded_head")
        return {one for one in served.running(fork_server.__name__) if one.parent() == head}

    sweep = served.submit(spec(served.held(), seeds=1, **BARE))
    eventually(lambda: served.training(sweep))
    (worker,), first = served.workers(sweep), servers()
    assert (worker.parent() in first, [len(one.children()) > 0 for one in first]) == (
        True,
        [True, True],
    )
    for server in first:
        server.kill()
    eventually(lambda: len(servers() - first) == 2)
    served.release()
    served.settled(sweep)
    assert [(t["state"], t["attempt"]) for t in served.trials(sweep)] == [("finished", 1)]


def test_curves_move_in_mlflow_until_a_cancel_ends_the_runs_and_frees_the_workers(served):
    sweep = served.submit(spec(ENDLESS, **ON_CPU))
    run_id = eventually(lambda: served.trials(sweep)[0]["mlflow_run_id"])
    seen = len(eventually(lambda: served.curve(run_id, "train.loss")))
    eventually(lambda: len(served.curve(run_id, "train.loss")) > seen)
    assert served.mlflow("runs/get", run_id=run_id)["run"]["info"]["status"] == "RUNNING"
    cancel(served, sweep)
    served.assert_mlflow_agrees(sweep)
    assert served.settled(sweep)["trials"]["cancelled"] == 3
    eventually(lambda: not served.actors(sweep))


@pytest.mark.slow
def test_a_small_sweep_does_not_wait_for_a_long_one_to_end(served):
    short_packs = {"objective": "paced", "d": [*range(2, 62)], "steps": 12}
    long = served.submit(spec(short_packs, seeds=1, **BARE))
    eventually(lambda: served.get(f"/v1/sweeps/{long}")["trials"]["finished"] >= 6)
    assert len([a for a in served.ray("actors") if long in a["class_name"]]) == 2, "not reused"
    assert served.settled(served.submit(spec(**BARE)))["trials"]["finished"] == 3
    assert served.get(f"/v1/sweeps/{long}")["state"] == "running"
    cancel(served, long)


@pytest.mark.slow
def test_a_small_sweep_gets_a_slot_from_5000_trials_whose_packs_never_end(served):
    grid = ENDLESS | {"d": [*range(2, 52)], "N": [*range(2, 102)]}
    large = served.submit(spec(grid, seeds=1, **BARE))

    def first_two():
        return served.get(f"/v1/sweeps/{large}/trials?limit=2")["items"]

    eventually(lambda: all(trial["step"] for trial in first_two()))
    assert served.settled(served.submit(spec({"d": 5}, **BARE)))["trials"]["finished"] == 3
    eventually(lambda: any("resumed_from" in trial["provenance"] for trial in first_two()))
    assert sorted(trial["attempt"] for trial in first_two()) == [1, 2]
    served.post(large, "cancel")
    served.settled(large)
    assert len(served.runs(large)) == 2
    served.request("DELETE", f"/v1/sweeps/{large}")
    query = {"experiment_name": f"sweep ({large})"}
    eventually(
        lambda: (
            served.mlflow("experiments/get-by-name", **query)["experiment"]["lifecycle_stage"]
            == "deleted"
        )
    )


@pytest.mark.slow
def test_a_search_with_early_termination_is_mirrored_and_a_second_one_copies(served):
    space = {"lr": {"min": 1e-6, "max": 0.1, "scale": "log"}, "steps": 60, "log_points": 6}
    search = {"method": "bayes", "run_cap": 11, "metric": {"name": "train.loss"}, "seeds": 2}
    document = spec(space, analysers=[], early_terminate={"min_iter": 2}, **search, **ON_CPU)
    first = served.submit(document)
    counts = served.settled(first)["trials"]
    assert (counts["finished"] + counts["stopped"], counts["stopped"] > 0) == (22, True)
    assert {t["step"] for t in served.trials(first) if t["state"] == "stopped"} == {20}
    served.assert_mlflow_agrees(first)
    second = served.submit(document | {"run_cap": 4})
    served.assert_mlflow_agrees(second)
    assert served.settled(second)["trials"]["reused"] >= 2


def test_an_extension_renames_the_runs_that_there_are(served):
    sweep = served.submit(spec({"d": 6}, seeds=1, **BARE))
    served.settled(sweep)
    served.post(sweep, "extend", parameters={"d": [7]})
    served.assert_mlflow_agrees(sweep)
    assert sorted(run["info"]["run_name"] for run in served.runs(sweep)) == [
        "d=6 seed=0",
        "d=7 seed=0",
    ]


def test_a_run_deleted_in_mlflow_does_not_block_the_mirror(served):
    sweep = served.submit(spec(ENDLESS, seeds=1, **BARE))
    run_id = eventually(lambda: served.trials(sweep)[0]["mlflow_run_id"])
    served.request("POST", "/api/2.0/mlflow/runs/delete", "MLflow", json={"run_id": run_id})
    cancel(served, sweep)
    assert served.settled(sweep)["state"] == "cancelled"


def test_weights_that_an_earlier_version_left_in_mlflows_bin_are_removed(served, service):
    service = dataclasses.replace(service, tracking_url=served.urls["MLflow"])
    sweep, runs = work_off(service, submit(service, spec(seeds=1, analysers=[]))), connect(service)
    experiment, (delivery,) = runs.experiment(sweep), outbox.due(service.db, after=0, limit=9)
    runs.send(sweeps.get(service.db, sweep.id), delivery)
    chosen = {"experiment_id": experiment}
    served.request("POST", "/api/2.0/mlflow/experiments/delete", "MLflow", json=chosen)
    for is_kept in (True, False):
        runs.empty_the_bin()
        assert any((served.home / "mlflow/artifacts" / experiment).rglob("*.json")) == is_kept
        if is_kept:
            service.delete(sweep.id)


def a_finished_trial(served, service):
    """A service on the MLflow of `served`, with its sweep and the one delivery that is due."""
    service = dataclasses.replace(service, tracking_url=served.urls["MLflow"])
    analysers = [{"alignment": {"samples": 256}}]
    sweep = work_off(service, submit(service, spec(seeds=1, analysers=analysers)))
    return service, sweep, outbox.due(service.db, after=0, limit=9)[0]


def all_that_mlflow_keeps(folder, run_id):
    """The rows of every table that name the run, and its files, with its id taken out."""
    with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = [repr((t, row)) for (t,) in tables for row in db.execute(f"SELECT * FROM {t}")]
    files = [file for file in folder.glob(f"artifacts/*/{run_id}/**/*") if file.is_file()]
    rows += [repr((file, file.read_bytes())) for file in files]
    return sorted(row.replace(run_id, "ID") for row in rows if run_id in row)


def test_a_run_that_is_written_whole_is_just_what_the_server_would_store(served, service):
    (service, sweep, delivery), folder = a_finished_trial(served, service), served.home / "mlflow"
    direct, by_server, kept = connect(service, folder), connect(service), []
    for sender in (direct, by_server, direct):
        run_id = sender.send(sweep, delivery).run_id
        kept.append((run_id, all_that_mlflow_keeps(folder, run_id)))
        served.request("POST", "/api/2.0/mlflow/runs/delete", "MLflow", json={"run_id": run_id})
    ids, rows = zip(*kept, strict=True)
    # The server's ids are random. It also makes the third, because the first lies in the bin.
    assert [uuid.UUID(run_id).version for run_id in ids] == [5, 4, 4]
    assert rows[0] == rows[1] == rows[2]
    assert all(word in str(rows[0]) for word in ("latest_metrics", "control.", "weights."))


def test_the_server_writes_the_runs_if_its_tables_have_changed(served, service, monkeypatch):
    monkeypatch.setitem(whole_runs._COLUMNS, "tags", "key value")
    service, sweep, delivery = a_finished_trial(served, service)
    run_id = connect(service, served.home / "mlflow").send(sweep, delivery).run_id
    assert uuid.UUID(run_id).version == 4
    assert served.mlflow("runs/get", run_id=run_id)["run"]["info"]["status"] == "FINISHED"


@pytest.mark.parametrize("whole", [False, True])
def test_a_delivery_whose_receipt_was_lost_makes_no_second_run(served, service, whole):
    """Neither in the process that made the experiment, nor in one that is started later."""
    service, sweep, delivery = a_finished_trial(served, service)
    runs, later = (connect(service, served.home / "mlflow" if whole else None) for _ in range(2))
    experiment, stored = runs.experiment(sweep), sweeps.get(service.db, sweep.id)
    receipts = {sender.send(stored, delivery) for sender in (runs, runs, later)}
    query = {"experiment_ids": [experiment], "run_view_type": "ALL"}
    found = served.request("POST", "/api/2.0/mlflow/runs/search", "MLflow", json=query).json()
    assert [run["info"]["run_id"] for run in found["runs"]] == [one.run_id for one in receipts]


@pytest.mark.slow
def test_a_stopped_service_leaves_no_process_and_its_moved_home_resumes(served, tmp_path):
    """`served` holds the usual ports meanwhile."""
    with Command(tmp_path / "old", "serve", PYTHONPATH=PACED) as first:
        assert not set(first.connect().urls.values()) & set(served.urls.values())
        sweep = first.submit(spec(first.held() | {"log_points": 100}, seeds=1))
        eventually(lambda: first.training(sweep) and first.trials(sweep)[0]["mlflow_run_id"])
        assert len(first.processes()) > 10
        first.process.terminate()
        assert (first.process.wait(120), first.processes()) == (0, [])
    with Command(first.home.rename(tmp_path / "new place"), "serve", PYTHONPATH=PACED) as second:
        second.release()
        assert second.connect().settled(sweep)["trials"]["finished"] == 1
        second.assert_mlflow_agrees(sweep)
    assert not first.home.exists()


@pytest.mark.slow
def test_on_postgresql_and_s3_a_sweep_waits_out_an_outage_and_reaches_a_new_mlflow(
    served, home, postgresql, s3
):
    """The second start attaches to the MLflow of `served`, whose experiments have the same ids."""
    places = {"CLTHEORY_DATABASE_URL": postgresql.new_database(), "CLTHEORY_STORAGE": s3.new_uri()}
    places |= {"PYTHONPATH": PACED}
    with Command(home, "serve", CLTHEORY_CHECKPOINT_SECONDS="0.5", **places) as first:
        sweep = first.connect().submit(spec(first.held(), seeds=1))
        eventually(lambda: first.trials(sweep)[0]["checkpoint_step"])
        with s3.down():
            eventually(
                lambda: "cannot use s3://" in str(first.get(f"/v1/sweeps/{sweep}")["waiting"])
            )
        first.release()
        assert first.settled(sweep)["trials"]["finished"] == 1
    theirs = served.submit(spec(name="theirs", seeds=1, **BARE))
    served.settled(theirs)
    with Command(home, "serve", CLTHEORY_MLFLOW_URL=served.urls["MLflow"], **places) as second:
        eventually(
            lambda: sweep in str(second.connect().mlflow("experiments/search", max_results=99))
        )
        assert "Thin shell" in second.report_in_mlflow(sweep)
        second.assert_mlflow_agrees(sweep)
