"""Stores a small home as this version writes it: `python -m tests.homes.make NAME`.

Add one whenever the stored format changes. Never change or remove one that is here.
"""

import contextlib
import hashlib
import io
import json
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.doubles import spec
from tests.stack.service import Command, eventually


def fill(served):
    """A sweep in each state, and trials in each state but failed, copies and checkpoints too."""
    random, file = np.random.default_rng(0), io.BytesIO()
    pixels = random.integers(256, size=(160, 4, 4, 3), dtype="uint8")
    np.savez(file, x_train=pixels, y_train=np.arange(160) % 2)
    served.request("PUT", "/v1/datasets/noise", content=file.getvalue())
    add_data(served)
    ties = [{"when": {"d": 8}, "set": {"N": 16}}]
    served.settled(served.submit(spec({"d": [4, 8]}, name="vectors", seeds=2, overrides=ties)))
    images = {"dataset": "noise", "d": 2, "N": 8, "steps": 2, "cnn.width": 2}
    images |= {"temperature": [0.5, 1e-45]}
    served.settled(served.submit({"name": "images", "parameters": images, "seeds": [7]}))
    add_large_batches(served)
    cancelled = served.submit(spec({"steps": 10**6, "log_points": 500}, name="long", seeds=1))
    eventually(lambda: served.training(cancelled))
    served.request("POST", f"/v1/sweeps/{cancelled}/cancel")
    served.settled(cancelled)
    analysed = served.submit(spec(name="analysed", notes="Twice.", seeds=1, analyse_at=[2]))
    for body in ({"eta2": {"samples": 64}}, {"alignment": {"samples": 64}}):
        served.settled(analysed)
        request = {"analysers": [body], "replace": True}
        served.request("POST", f"/v1/sweeps/{analysed}/analyse", json=request)
    served.settled(analysed)
    served.settled(served.submit(spec(name="copied", seeds=1, analysers=["eta2"])))
    served.post(analysed, "extend", seeds=[9])
    served.settled(analysed)
    claims = [
        {"name": "low", "metric": "train.loss", "value": {"at_most": 0}, "about_optimum": True}
    ]
    unsettled = served.submit(spec({"log_points": 1}, name="settled", analysers=[], claims=claims))
    served.post(unsettled, "settle", budget_seconds=2)
    served.settled(unsettled)
    table = "N,seed,err\n16,0,0.5\n16,1,0.52\n64,0,0.25\n64,1,0.27\n"
    served.request("POST", "/v1/imports?name=table", content=table)
    search = {"method": "bayes", "metric": {"name": "train.loss"}, "run_cap": 9, "concurrency": 1}
    space = {"lr": {"min": 1e-4, "max": 0.1, "scale": "log"}, "steps": 3000, "log_points": 4}
    halving = {"early_terminate": {"min_iter": 1}, "analysers": [], "seeds": 1}
    paused = served.submit(spec(space, name="paused", **search, **halving))
    eventually(
        lambda: (
            any(t["state"] == "stopped" for t in served.trials(paused)) and served.training(paused)
        )
    )
    served.post(paused, "pause")
    eventually(lambda: not served.running("cltheory_service.scheduling.driver"))
    eventually(lambda: served.get("/readyz")["mlflow_lag_seconds"] == 0)
    served.submit(spec({"dataset": "laplace", "train_size": 16}, name="waiting", seeds=1))


def add_large_batches(served):
    """Paired data, chunks and a team."""
    x, file = np.random.default_rng(0).normal(size=(160, 5)), io.BytesIO()
    np.savez(file, x_train=x[:, :3], x2_train=x[:, 1:])
    served.request("PUT", "/v1/datasets/pairs", content=file.getvalue())
    pairs = {"dataset": "pairs", "encoder": "linear", "d": 2, "N": 8, "micro_batch": 4, "steps": 2}
    team = {"seeds": 1, "analysers": ["retrieval", "spectrum"], "resources": {"workers": 2}}
    served.settled(served.submit({"name": "pairs", "parameters": pairs} | team))


def add_data(served):
    """A table with a number to predict, and a registered folder, whose images are not kept."""
    rows = (f"{'ab'[row % 2]},{row % 7 / 4},{row / 8}\n" for row in range(40))
    served.request("PUT", "/v1/datasets/table?target=y", content="".join(["kind,x,y\n", *rows]))
    with tempfile.TemporaryDirectory() as folder:
        for number in range(20):
            (path := Path(folder, "ab"[number % 2], f"{number}.png")).parent.mkdir(exist_ok=True)
            Image.new("L", (4, 4), 10 * number).save(path)
        served.request("PUT", "/v1/datasets/folder/folder", json={"path": folder})
        eventually(lambda: served.get("/v1/datasets/folder/folder")["dataset"])


def answers(served):
    """What the API says, by path. Files are given by their SHA-256."""
    paths, files = ["/v1/datasets", "/v1/results", "/v1/scaling?metric=norm_cv&by=d"], []
    for sweep in served.get("/v1/sweeps")["items"]:
        paths += [f"/v1/sweeps/{sweep['id']}"]
        for url in (f"/v1/trials/{trial['id']}" for trial in served.trials(sweep["id"])):
            paths += [url, f"{url}/metrics"]
            files += [f"{url}/artifacts/{a['name']}" for a in served.get(url)["artifacts"]]
    said = {path: served.get(path) for path in paths}
    for answer in said.values():
        for passing in ("links", "slots", "waiting"):
            answer.pop(passing, None)
    return said | {f: hashlib.sha256(served.request("GET", f).content).hexdigest() for f in files}


def main(name):
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"CLTHEORY_CPUS": "2", "CLTHEORY_KEEP_WARM": "false"}
        with Command(Path(scratch, "home"), "serve", **settings) as served:
            fill(served.connect())
            said = answers(served)  # Long before the last sweep's driver is up.
        transient = shutil.ignore_patterns(
            "logs", "plots", "reports", "report.html", "lock", "ray-token"
        )
        shutil.copytree(served.home, (kept := Path(scratch, "kept")) / "home", ignore=transient)
        for database in kept.rglob("*.db"):
            with contextlib.closing(sqlite3.connect(database)) as connection:
                connection.execute("VACUUM")
        (kept / "answers.json").write_text(json.dumps(said, indent=1) + "\n")
        shutil.make_archive(str(Path(__file__).with_name(name)), "xztar", kept)


if __name__ == "__main__":
    main(sys.argv[1])
