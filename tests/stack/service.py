"""The `cltheory` command as a real process, and what it says over HTTP."""

import contextlib
import os
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import psutil
import pytest

CLTHEORY = str(Path(sys.executable).with_name("cltheory"))
PACED = Path(__file__).with_name("paced")
"""With this on PYTHONPATH, the objective `paced` takes 0.4 s a step, and hardly any CPU."""
ENDLESS = {"objective": "paced", "steps": 10_000, "log_points": 10_000}


needs_another_account = pytest.mark.skipif(
    os.geteuid() != 0, reason="only root can be somebody else"
)


def as_nobody(*command):
    """What it prints when another account of this machine runs it."""
    another = {
        "user": 65534,
        "group": 65534,
        "extra_groups": [],
        "cwd": "/",
        "env": {"PATH": os.defpath},
    }
    done = subprocess.run(command, capture_output=True, text=True, check=False, **another)
    return done.stdout + done.stderr


def with_less_collecting(env):
    """It comes last on the path, so a test's own `sitecustomize` wins."""
    path = env.get("PYTHONPATH"), Path(__file__).with_name("less_collecting")
    return {**env, "PYTHONPATH": os.pathsep.join(map(str, filter(None, path)))}


def eventually(condition, seconds=240, pause=0.2):
    """The first true value. The limit only keeps a hang from lasting for ever."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return value


class Service:
    """Needs `urls` by name, the `headers` for the API, and `ray_token`."""

    def request(self, method, path, at="API", **options):
        options.setdefault("headers", {} if at == "Ray" else self.headers)
        # All is plain HTTP, and loading the certificates would cost more than each request.
        options |= {"timeout": 240, "trust_env": False, "verify": False}
        return httpx.request(method, self.urls[at] + path, **options).raise_for_status()

    def get(self, path):
        return self.request("GET", path).json()

    def submit(self, document):
        return self.request("POST", "/v1/sweeps", json=document).json()["id"]

    def trials(self, sweep):
        return self.get(f"/v1/sweeps/{sweep}/trials")["items"]

    def post(self, sweep, action, **body):
        return self.request("POST", f"/v1/sweeps/{sweep}/{action}", json=body or None).json()

    def actors(self, sweep):
        return [a for a in self.ray("actors") if sweep in a["class_name"] and a["state"] == "ALIVE"]

    def training(self, sweep):
        return [t for t in self.trials(sweep) if t["state"] == "running" and t["step"] > 0]

    def settled(self, sweep):
        try:
            eventually(lambda: self.get(f"/v1/sweeps/{sweep}")["mlflow_pending"] == 0)
        except AssertionError as error:
            error.add_note(f"{self.get(f'/v1/sweeps/{sweep}')}\n{self.trials(sweep)}")
            raise
        return self.get(f"/v1/sweeps/{sweep}")

    def ray(self, resource):
        token = {"Authorization": f"Bearer {self.ray_token}"}
        found = self.request("GET", f"/api/v0/{resource}?detail=true", "Ray", headers=token)
        return found.json()["data"]["result"]["result"]

    def mlflow(self, path, **query):
        return self.request("GET", f"/api/2.0/mlflow/{path}", "MLflow", params=query).json()

    def runs(self, sweep, view="ACTIVE_ONLY"):
        link = self.get(f"/v1/sweeps/{sweep}")["links"]["mlflow"]
        query = {"experiment_ids": re.findall(r"experiments/(\d+)", link), "run_view_type": view}
        found = self.request("POST", "/api/2.0/mlflow/runs/search", "MLflow", json=query)
        return found.json().get("runs", [])

    def curve(self, run_id, metric):
        history = self.mlflow(
            "metrics/get-history", run_id=run_id, metric_key=metric, max_results=20000
        )
        return sorted((point["step"], point["value"]) for point in history.get("metrics", []))

    def report_in_mlflow(self, sweep):
        self.settled(sweep)
        path = f"/get-artifact?run_id={self.trials(sweep)[0]['mlflow_run_id']}&path=report.html"
        return self.request("GET", path, "MLflow").text

    def assert_mlflow_agrees(self, sweep, **unlogged):
        """One run for each trial that began, with its status, parameters, values and artefacts.

        `unlogged` are parameters that did not exist when its runs were made.
        """
        self.settled(sweep)
        statuses = {"finished": "FINISHED", "cancelled": "KILLED", "stopped": "KILLED"}
        runs, trials = {run["info"]["run_id"]: run for run in self.runs(sweep)}, self.trials(sweep)
        trials = [trial for trial in trials if trial["started_at"] or trial["mlflow_run_id"]]
        assert sorted(runs) == sorted(trial["mlflow_run_id"] for trial in trials)
        for trial in trials:
            run_id, url = trial["mlflow_run_id"], f"/v1/trials/{trial['id']}"
            info, data = runs[run_id]["info"], runs[run_id]["data"]
            assert (info["run_name"], info["status"]) == (
                trial["name"],
                statuses.get(trial["state"], "FAILED"),
            )
            parameters = {entry["key"]: entry["value"] for entry in data["params"]}
            config = {name: str(value) for name, value in trial["config"].items()}
            assert config.items() <= (unlogged | parameters).items()
            points = self.get(f"{url}/metrics")["items"]
            latest = {
                ("" if p["step"] else "control.") + p["metric"]: p["value"]
                for p in sorted(points, key=lambda point: point["step"])
            }
            assert {entry["key"]: entry["value"] for entry in data.get("metrics", [])} == latest
            losses = [(p["step"], p["value"]) for p in points if p["metric"] == "train.loss"]
            assert self.curve(run_id, "train.loss") == losses
            for name in (artifact["name"] for artifact in self.get(url)["artifacts"]):
                copy = self.request("GET", f"/get-artifact?run_id={run_id}&path={name}", "MLflow")
                assert copy.content == self.request("GET", f"{url}/artifacts/{name}").content


class Command(Service):
    def __init__(self, home, *arguments, prefix=(), **env):
        self.home, self._mark = home, uuid.uuid4().hex
        self._log, self._gate = home.with_name(f"{self._mark}.log"), home.with_name("gate")
        # One slot, unless a test needs more: most of a small sweep's cost is starting its workers.
        settings = {"CLTHEORY_HOME": str(home), "CLTHEORY_CPUS": "1", "CLTHEORY_GPUS": "0"}
        self.headers = {}
        # Ray's processes overwrite their environment with their title unless told not to.
        marks = {"TEST_MARK": self._mark, "SPT_NOENV": "1"}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*prefix, CLTHEORY, *map(str, arguments)],
                env=with_less_collecting(os.environ | settings | marks | env),
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(120)
        print(self.output)

    @property
    def ray_token(self):
        return (self.home / "ray-token").read_text().strip()

    @property
    def output(self):
        return self._log.read_text()

    def held(self):
        """The parameters of a sweep that crawls until `release`."""
        self._gate.unlink(missing_ok=True)
        return {"objective": "paced", "paced.until": str(self._gate), "steps": 600}

    def release(self):
        self._gate.touch()

    def processes(self):
        """All that this command started, even if they have lost their parent."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self._mark:
                    found.append(process)
        return found

    def connect(self):
        eventually(lambda: "sign in" in self.output or self.process.poll() is not None)
        self.urls = dict(re.findall(r"^  (API|MLflow|Ray) +(\S+)", self.output, re.MULTILINE))
        return self

    def workers(self, sweep):
        pids = {actor["pid"] for actor in self.actors(sweep)}
        return [process for process in self.processes() if process.pid in pids]

    def running(self, *words):
        """Its processes that have these arguments, outermost first."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if set(words) <= set(process.cmdline()):
                    found.append((len(process.parents()), process.pid, process))
        return [process for *_, process in sorted(found)]
