"""The reference grid as a careful user would script it, with Ray Tune and no cltheory.

`python -m benchmarks.peer GRID RESULT [MLFLOW_FOLDER]` joins the Ray that `RAY_ADDRESS` names, and
writes to the file RESULT how long `fit` took, and the mean of the trials' last losses.
"""

import contextlib
import json
import os
import sqlite3
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import ray
import torch
from mlflow import MlflowClient
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from torch.nn.functional import cross_entropy, normalize


def train(config: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(config["seed"])
    n, inputs, strength = config["N"], config["dataset.dim"], config["augmentation_strength"]
    encoder = torch.nn.Linear(inputs, config["d"], bias=False)
    optimiser = torch.optim.Adam(encoder.parameters(), config["learning_rate"], fused=True)
    partners, between, total = torch.arange(n), config["steps"] // config["log_points"], 0.0
    for step in range(1, config["steps"] + 1):
        x, noise = torch.randn(n, inputs), torch.randn(2, n, inputs)
        u, v = normalize(encoder((1 - strength) ** 0.5 * x + strength**0.5 * noise), dim=-1)
        loss = cross_entropy((u / config["temperature"]) @ v.T, partners)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        total += loss.item()
        if step % between == 0:
            tune.report({"loss": total / between})
            total = 0.0


def tracked_in(folder: Path) -> MLflowLoggerCallback:
    """Straight into SQLite with a write-ahead log, which is faster than going through a server."""
    with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as db:
        db.execute("PRAGMA journal_mode = WAL")
    uri = f"sqlite:///{folder}/mlflow.db"
    MlflowClient(uri).create_experiment("peer", str(folder))  # Makes the tables, off the clock.
    return MLflowLoggerCallback(uri, experiment_name="peer")


def main(grid: str, result: str, mlflow_folder: str | None = None) -> None:
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"  # No CSV, JSON or TensorBoard files.
    space = {
        name: tune.grid_search(values) if isinstance(values, list) else values
        for name, values in json.loads(grid).items()
    }
    tracking = [tracked_in(Path(mlflow_folder))] if mlflow_folder else []
    ray.init(address=os.environ["RAY_ADDRESS"])
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        trials = tune.Tuner(
            train,
            param_space=space,
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=scratch, callbacks=tracking, verbose=0),
        ).fit()
        seconds = time.perf_counter() - began
        losses = [trial.metrics["loss"] for trial in trials]
    found = {"seconds": seconds, "trials": len(losses), "loss": statistics.fmean(losses)}
    Path(result).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
