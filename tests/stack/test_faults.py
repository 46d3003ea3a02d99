"""Real processes meet real faults, and the results are those of an undisturbed run."""

import contextlib
import functools
import json
import os
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest

from cltheory_core import configure, train
from tests.doubles import FAKE_CARDS, TINY, spec
from tests.stack.service import ENDLESS, PACED, Command, eventually

pytestmark = [pytest.mark.stack, pytest.mark.slow]

OFTEN = {"CLTHEORY_CHECKPOINT_SECONDS": "0.5", "PYTHONPATH": PACED}
GRID = {"d": [4, 8], "steps": 600, "log_points": 100}
DRIVER = "cltheory_service.scheduling.driver"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Its one card is too old for torch."""
    plugins = map(PACED.with_name, ("paced", "ruinous", "hungry"))
    path = os.pathsep.join(map(str, [*plugins, FAKE_CARDS]))
    env = OFTEN | {"PYTHONPATH": path, "FAKE_CARDS": "old", "CLTHEORY_GPUS": "1"}
    with Command(tmp_path_factory.mktemp("faults") / "home", "serve", **env) as command:
        yield command.connect()


@functools.cache
def undisturbed():
    """The same packs, trained in this process."""
    configs = [configure(TINY | GRID | {"d": d}, seed=s) for d in GRID["d"] for s in (0, 1)]
    return train(configs, analysers={"alignment": {"samples": 256}})


def grid(served):
    analysers = [{"alignment": {"samples": 256}}]
    return spec(served.held() | GRID, seeds=2, reuse=False, analysers=analysers)


def underway(served, slots=1):
    """A sweep of two packs of two. Those that have a slot have checkpoints and runs in MLflow."""
    sweep = served.submit(grid(served) | {"resources": {"cpu": 1 / slots}})
    eventually(lambda: goes_on(served, sweep, 0, slots))
    return sweep


def goes_on(served, sweep, restarts, slots):
    """Whether the packs with a slot have resumed so often, and have since saved further steps."""
    return all(
        len(starts := resumed_at(trial)) == restarts
        and (trial["checkpoint_step"] or 0) > max(starts, default=0) + 3
        for trial in served.trials(sweep)[: 2 * slots]
    )


def resumed_at(trial):
    return [stretch["step"] for stretch in (trial["provenance"] or {}).get("resumed_from", [])]


def assert_nothing_was_lost(served, sweep, *, restarts=1, slots=1):
    served.release()
    assert served.settled(sweep)["trials"]["finished"] == 4
    served.assert_mlflow_agrees(sweep)
    assert len(served.runs(sweep, "ALL")) == 4
    trials = served.trials(sweep)
    for trial, expected in zip(trials, undisturbed(), strict=True):
        points = served.get(f"/v1/trials/{trial['id']}/metrics")["items"]
        found = sorted((p["metric"], p["step"], p["value"]) for p in points)
        assert found == sorted((m.metric, m.step, m.value) for m in expected.measurements)
    for place, steps in enumerate(map(resumed_at, trials)):
        assert (len(steps), steps) == (restarts * (place < 2 * slots), sorted({*steps} - {0}))
    log = map(json.loads, (served.home / "logs/service.log").read_text().splitlines())
    ends = [
        e["trial_id"] for e in log if (e["event"], e.get("sweep_id")) == ("trial finished", sweep)
    ]
    assert sorted(ends) == [trial["id"] for trial in trials]
    assert [*(served.home / "storage/checkpoints").glob(f"{sweep}/*")] == []


# The tests with a stack of their own come first, so that the shared one does not idle beside them.
def test_a_killed_service_that_is_restarted_at_once(home):
    with Command(home, "serve", **OFTEN) as first:
        sweep = underway(first.connect())
        scratch = Path(first.running(DRIVER, sweep)[0].cwd())
        first.process.kill()
        first.process.wait()
        with Command(home, "serve", **OFTEN) as second:
            assert_nothing_was_lost(second.connect(), sweep)
        assert (first.processes(), scratch.exists()) == ([], False)


@pytest.mark.skipif(
    subprocess.run("unshare -rm true", shell=True, check=False).returncode != 0,
    reason="needs a mount namespace of its own",
)
def test_a_full_disk_is_named_and_the_work_goes_on_once_there_is_room(home):
    home.mkdir()
    mount = 'mount -t tmpfs -o size=96m none "$CLTHEORY_HOME" && exec "$@"'
    with Command(
        home, "serve", prefix=["unshare", "-rm", "sh", "-c", mount, "-"], **OFTEN
    ) as served:
        served.connect().home = Path(f"/proc/{served.process.pid}/root{home}")
        sweep, ballast = underway(served), served.home / "ballast"
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(100 << 20))
        with pytest.raises(httpx.HTTPStatusError, match="507") as refusal:
            served.submit(grid(served))
        assert "disk is full" in refusal.value.response.json()["detail"]
        eventually(lambda: not served.running(DRIVER, sweep))
        assert "disk is full" in served.get(f"/v1/sweeps/{sweep}")["waiting"]
        ballast.unlink()
        assert_nothing_was_lost(served, sweep)


def kill_the_workers(served, sweep):
    for worker in served.workers(sweep):
        worker.kill()


def kill_the_driver(served, sweep):
    workers, (_, driver) = served.workers(sweep), served.running(DRIVER, sweep)
    driver.kill()
    eventually(lambda: not any(worker.is_running() for worker in workers))


def leave_a_stale_driver_alive(served, sweep):
    tether, stale = served.running(DRIVER, sweep)
    tether.kill()  # The service now takes the driver for dead.
    eventually(lambda: stale not in served.processes())
    assert "another driver has taken over" in (served.home / f"logs/driver-{sweep}.log").read_text()


def pause_and_tear_a_checkpoint(served, sweep):
    served.post(sweep, "pause")
    eventually(lambda: not served.running(DRIVER, sweep) and not served.actors(sweep))
    assert {trial["state"] for trial in served.trials(sweep)} == {"queued"}
    eventually(lambda: {run["info"]["status"] for run in served.runs(sweep)} == {"SCHEDULED"})
    files = (served.home / "storage/checkpoints" / sweep / served.trials(sweep)[0]["id"]).iterdir()
    newest = max(files, key=lambda file: file.stat().st_mtime_ns)
    newest.write_bytes(newest.read_bytes()[:1000])
    served.post(sweep, "resume")


def freeze_the_workers(served, sweep):
    for worker in served.workers(sweep):
        worker.suspend()
    eventually(lambda: "a worker hung" in str(served.get(f"/v1/sweeps/{sweep}")["warnings"]))


def kill_ray(served, sweep):
    (node,) = (process for process in served.processes() if process.name() == "raylet")
    node.kill()
    eventually(lambda: "Ray is starting again" in (served.home / "logs/service.log").read_text())


def test_a_sweep_outlives_faults_of_its_workers_its_driver_ray_and_a_checkpoint(served):
    faults = kill_the_workers, kill_the_driver, leave_a_stale_driver_alive
    faults += freeze_the_workers, kill_ray
    sweep = underway(served, slots=2)
    for restarts, fault in enumerate([*faults, pause_and_tear_a_checkpoint], start=1):
        fault(served, sweep)
        eventually(functools.partial(goes_on, served, sweep, restarts, slots=2))
    assert_nothing_was_lost(served, sweep, restarts=restarts, slots=2)
    assert "was damaged" in served.get(f"/v1/trials/{served.trials(sweep)[0]['id']}")["notes"][0]


@contextlib.contextmanager
def mlflow_down(served):
    tether, server = served.running("mlflow", "server")[:2]
    server.kill()
    eventually(lambda: tether not in served.processes())
    (successor, *_) = eventually(lambda: served.running("mlflow", "server"))
    successor.suspend()  # Long before it can answer.
    held = [successor, *successor.children(recursive=True)]
    for process in held:
        process.suspend()
    try:
        yield
    finally:
        for process in held:
            process.resume()


def test_mlflow_down_for_a_whole_sweep(served):
    with mlflow_down(served):
        sweep = served.submit(grid(served))
        served.release()
        eventually(lambda: served.get(f"/v1/sweeps/{sweep}")["state"] == "finished")
        state = served.get("/readyz")
        assert (state["checks"]["mlflow"] != "ok", state["mlflow_lag_seconds"] > 0) == (True, True)
        assert served.get(f"/v1/sweeps/{sweep}")["mlflow_pending"] == 4
    assert_nothing_was_lost(served, sweep, restarts=0)
    assert served.get("/readyz")["mlflow_lag_seconds"] == 0


def test_trials_that_are_requeued_before_they_have_runs_keep_their_first_values(served):
    with mlflow_down(served):
        sweep = underway(served)
        served.post(sweep, "pause")
        eventually(lambda: not served.running(DRIVER, sweep))
    eventually(lambda: served.get("/readyz")["mlflow_lag_seconds"] == 0)
    waiting = [trial for trial in served.trials(sweep) if trial["state"] == "queued"]
    assert any(trial["step"] and not trial["mlflow_run_id"] for trial in waiting)
    served.post(sweep, "resume")
    assert_nothing_was_lost(served, sweep)


def test_a_run_that_is_restored_from_the_bin_catches_up(served):
    sweep = served.submit(spec(ENDLESS, seeds=1, analysers=[]))
    run = {"run_id": eventually(lambda: served.trials(sweep)[0]["mlflow_run_id"])}
    served.request("POST", "/api/2.0/mlflow/runs/delete", "MLflow", json=run)
    binned_at = served.trials(sweep)[0]["step"]
    eventually(lambda: served.trials(sweep)[0]["step"] > binned_at + 5)
    served.post(sweep, "pause")
    eventually(lambda: not served.running(DRIVER, sweep))
    eventually(lambda: served.get("/readyz")["mlflow_lag_seconds"] == 0)
    served.request("POST", "/api/2.0/mlflow/runs/restore", "MLflow", json=run)
    served.post(sweep, "cancel")
    served.assert_mlflow_agrees(sweep)


def test_a_pack_that_runs_out_of_memory_is_split(served):
    """An endless trial holds the worker until it has been limited to 2.5 GiB more.

    A pack of 5 follows, whose members ask for 1 GiB each. So two fit and three do not, with 512 MiB
    to spare on either side for the worker's heap, whose size varies from run to run.
    """
    document = spec({"steps": 2_000_000, "d": [2, 4]}, seeds=1, analysers=[])
    document["parameters"]["temperature"] = temperatures = [n / 10 for n in range(1, 6)]
    hungry = {"objective": "hungry", "hungry.mebibytes": 1024, "steps": 2}
    document["overrides"] = [{"when": {"d": 4}, "set": hungry}]
    document["exclude"] = [{"d": 2, "temperature": temperatures[1:]}]
    assert served.request("POST", "/v1/sweeps?dry_run=true", json=document).json()["packs"] == 2
    sweep = served.submit(document)
    (endless,), (worker,) = eventually(lambda: served.training(sweep)), served.workers(sweep)
    limit = worker.memory_info().vms + (2560 << 20)
    worker.rlimit(psutil.RLIMIT_AS, (limit, limit))
    served.request("POST", f"/v1/trials/{endless['id']}/cancel")
    served.assert_mlflow_agrees(sweep)
    trials, rows = served.trials(sweep)[1:], served.get(f"/v1/results?sweep={sweep}&d=4")["items"]
    assert [(t["state"], t["error"]) for t in trials] == [("finished", None)] * 5
    assert [len(t["provenance"]["pack"]) for t in trials] == [2, 2, 1, 2, 2]
    assert [t["attempt"] for t in trials] == [3, 3, 3, 2, 2]
    plain = [configure(TINY | {"steps": 2, "temperature": t}) for t in temperatures]
    assert [r["train.loss"] for r in rows] == pytest.approx(
        [m.metrics["train.loss"] for m in train(plain, analysers={})], rel=1e-4
    )


def test_a_card_that_torch_has_no_kernels_for_is_left_out_with_the_reason(served):
    assert [node["gpu"] for node in served.get("/v1/nodes")["items"]] == [0]
    for told in (served.output, (served.home / "logs/service.log").read_text()):
        assert "the GPU is sm_70; install a build of torch" in told


def test_a_worker_with_a_fatal_cuda_error_gets_no_other_pack(served, tmp_path):
    (fuse := tmp_path / "fuse").touch()
    ruinous = {"objective": "ruinous", "ruinous.fuse": str(fuse), "d": [2, 4]}
    sweep = served.submit(spec(ruinous, seeds=1, analysers=[]))
    assert served.settled(sweep)["trials"]["finished"] == 2
    assert [trial["attempt"] for trial in served.trials(sweep)] == [2, 1]
    assert "was encountered. This is fatal" in (served.home / "logs/service.log").read_text()


def test_a_trial_past_its_time_limit_fails_alone_and_can_be_retried_with_more(served):
    lengths = served.held() | {"steps": [1, 600]}
    sweep = served.submit(spec(lengths, seeds=1, analysers=[], time_limit=1, reuse=False))
    served.assert_mlflow_agrees(sweep)
    slow = served.trials(sweep)[1]
    assert (slow["state"], "Traceback" in slow["error"], "TimeoutError" in slow["error"]) == (
        "failed",
        True,
        True,
    )
    served.post(sweep, "extend", time_limit=3600)
    served.post(sweep, "retry")
    served.release()
    assert served.settled(sweep)["trials"]["finished"] == 2
    served.assert_mlflow_agrees(sweep)
    assert len(served.runs(sweep, "ALL")) == 2


def test_a_second_service_on_the_same_database_is_refused(served):
    with Command(served.home, "serve") as second:
        assert second.process.wait(120) == 1
    assert second.output.startswith("error: another cltheory is using the database")


def test_a_team_outlives_a_killed_worker_and_a_pause_and_gives_one_processs_numbers(served):
    trial = {"dataset": "digits", "cnn.width": 2, "N": 33, "steps": 40, "optimiser": "sgd"}
    document = {"parameters": served.held() | trial, "seeds": 1, "analysers": []}
    sweep = served.submit(document | {"resources": {"cpu": 0.5, "workers": 2}})

    def team():
        alive = (actor for actor in served.ray("actors") if actor["state"] == "ALIVE")
        return [actor for actor in alive if actor["class_name"] == "TeamWorker"]

    eventually(lambda: goes_on(served, sweep, 0, 1))
    (follower,) = (actor["pid"] for actor in team() if not actor["name"])
    (process,) = (process for process in served.processes() if process.pid == follower)
    assert {one.laddr.ip[-9:] for one in process.net_connections()} == {"127.0.0.1"}
    process.kill()
    eventually(lambda: goes_on(served, sweep, 1, 1))
    served.post(sweep, "pause")
    eventually(lambda: not team())
    served.release()
    served.post(sweep, "resume")
    assert served.settled(sweep)["trials"]["finished"] == 1
    (found,) = served.trials(sweep)
    assert (len(resumed_at(found)), found["provenance"]["workers"]) == (2, 2)
    (alone,) = train([configure(trial)], analysers={})
    points = served.get(f"/v1/trials/{found['id']}/metrics")["items"]
    expected = {(m.metric, m.step): m.value for m in alone.measurements}
    assert {(p["metric"], p["step"]): p["value"] for p in points} == pytest.approx(
        expected, abs=1e-5
    )
