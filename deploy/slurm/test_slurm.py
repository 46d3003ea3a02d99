"""A lab whose machines are behind Slurm."""

import contextlib
import json
import os
import sqlite3

import pytest

from deploy.rehearsal.calm import assert_equals_a_calm_run
from deploy.slurm import daemons
from deploy.slurm.daemons import slurm
from tests.doubles import spec
from tests.stack.service import CLTHEORY, PACED, Command, eventually

PLUGGED = {"PYTHONPATH": os.pathsep.join(map(str, [PACED, PACED.with_name("on_nfs")]))}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    daemons.start(folder := tmp_path_factory.mktemp("slurm"))
    return folder


@pytest.fixture(scope="module")
def service(folder):
    """Its packs save no checkpoint unless they are asked to."""
    settings = {"CLTHEORY_RAY_HEAD": "localhost", "CLTHEORY_CHECKPOINT_SECONDS": "3600"}
    with Command(folder / "a home 100%", "serve", **settings, **PLUGGED) as command:
        yield command.connect()


def keeper(service, *flags):
    settings = {"CLTHEORY_URL": service.urls["API"], "CLTHEORY_RAY_TOKEN": service.ray_token}
    command = Command(
        service.home, "slurm", "--cpus=1", "--memory=4G", *flags, **settings, **PLUGGED
    )
    eventually(lambda: "Ready" in command.output or command.process.poll() is not None)
    return command


def jobs():
    return slurm("squeue", "--noheader", "--format=%i").split()


def stored(home, query):
    with contextlib.closing(sqlite3.connect(home / "cltheory.db", timeout=60)) as db:
        return db.execute(query).fetchall()


def assert_no_token_is_kept(service, folder):
    """Slurm's own folders hold each job's script and variables."""
    kept = [*folder.glob("state/**/*"), *folder.glob("spool/**/*"), *service.home.glob("logs/*")]
    texts = [path.read_bytes() for path in kept if path.is_file()]
    texts += [" ".join(process.cmdline()).encode() for process in service.processes()]
    assert any(b"cltheory node join" in text for text in texts)
    assert not any(service.ray_token.encode() in text for text in texts)


def test_a_sweep_waits_for_slurm_and_outlives_a_time_limit_scancel_and_preemption(service, folder):
    slurm("scontrol", "update", "PartitionName=shared", "State=DOWN")
    with keeper(service, "--jobs=3", "--time=1h", "--idle=20s", "--setup=echo set up") as command:
        assert jobs() == []
        sweep = service.submit(spec(service.held() | {"d": [4, 5], "steps": 3000}, seeds=1))
        waiting = "it waits for Slurm: 2 queued (PartitionDown)"
        eventually(lambda: service.get(f"/v1/sweeps/{sweep}")["waiting"] == waiting)
        slurm("scontrol", "update", "PartitionName=shared", "State=UP")

        def interrupt(how):
            """Once both packs train, and until a job has gone."""
            eventually(lambda: len(service.training(sweep)) == 2)
            nodes = [n for n in service.get("/v1/nodes")["items"] if n["state"] == "ready"]
            assert {(n["cpu"], n["gpu"], n["memory_bytes"] < 4 << 30) for n in nodes} == {
                (1, 0, True)
            }
            assert_no_token_is_kept(service, folder)
            before = sum(t["attempt"] for t in service.trials(sweep))
            how(nodes[0]["job"])
            eventually(lambda: {node["job"] for node in nodes} - {*jobs()})
            assert sum(t["attempt"] for t in service.trials(sweep)) == before + 1

        interrupt(lambda job: slurm("scontrol", "update", f"JobId={job}", "TimeLimit=2"))
        interrupt(lambda job: slurm("scancel", job))
        owner = "sbatch", "--partition=owners", "--cpus-per-task=3", "--output=/dev/null"
        interrupt(lambda _: slurm(*owner, "--wrap=true"))
        assert "PREEMPTED" in slurm("squeue", "--states=all", "--format=%T")
        eventually(lambda: len(service.training(sweep)) == 2)
        service.release()
        assert service.settled(sweep)["trials"]["finished"] == 2
        eventually(lambda: not jobs())
        assert (command.process.poll(), "before it could" in command.output) == (None, False)

    service.assert_mlflow_agrees(sweep)
    assert len(service.runs(sweep, "ALL")) == 2
    log = [*map(json.loads, (service.home / "logs/service.log").read_text().splitlines())]
    news = [entry for entry in log if entry["event"].startswith("trial ")]
    assert sorted(e["event"] for e in news) == 2 * ["trial finished"] + 3 * ["trial requeued"]
    assert not any("error" in entry for entry in news)
    trials = [service.get(f"/v1/trials/{trial['id']}") for trial in service.trials(sweep)]
    assert sum(len(trial["provenance"].get("resumed_from", ())) for trial in trials) == 3
    for trial in trials:
        assert_equals_a_calm_run(service, trial)


def test_jobs_whose_setup_fails_are_not_submitted_for_ever(service):
    with keeper(service, "--partition=none") as refused:
        assert (refused.process.wait(), "Invalid partition" in refused.output) == (1, True)
    with keeper(service, "--jobs=3", "--gpus=1", "--setup=no-such-module load cuda") as command:
        sweep = service.submit(spec({"d": [6, 7, 8]}, seeds=1, resources={"gpu": 1}))
        assert command.process.wait(200) == 1
    assert "no-such-module: command not found" in command.output
    assert "3 jobs in a row took no trials" in command.output
    eventually(lambda: not jobs())
    service.post(sweep, "cancel")


def test_run_keeps_to_its_allocation_and_the_next_job_goes_on(service, folder):
    service.process.terminate()
    home, file = folder / "run", folder / "spec.json"
    file.write_text(json.dumps(spec(service.held() | {"d": [4, 5]}, seeds=1)))

    def submit():
        asked = "--parsable", "--cpus-per-task=1", "--mem=6G", f"--output={folder}/run-%j.log"
        env = os.environ | PLUGGED | {"CLTHEORY_HOME": str(home), "CLTHEORY_CPUS": "8"}
        job = slurm("sbatch", *asked, f"--wrap=exec {CLTHEORY} run {file}", env=env).strip()
        (log := folder / f"run-{job}.log").touch()
        eventually(lambda: "Sweep" in log.read_text() or job not in jobs())
        return job, log

    job, log = submit()
    service.urls["API"] = log.read_text().partition("API")[2].split()[0]
    (node,) = service.get("/v1/nodes")["items"]
    assert (node["cpu"], node["gpu"], 5 << 30 < node["memory_bytes"] < 6 << 30) == (1, 0, True)
    eventually(lambda: stored(home, "SELECT 1 FROM trials WHERE checkpoints != '[]'"))
    assert not [*home.rglob("*-wal")]
    slurm("scancel", job)
    eventually(lambda: not jobs())
    service.release()
    _, log = submit()
    eventually(lambda: not jobs())
    assert ("Going on with" in log.read_text(), "2 finished" in log.read_text()) == (True, True)
    assert len(stored(home, "SELECT 1 FROM trials WHERE provenance LIKE '%resumed_from%'")) == 1
