"""The reference grid, and a service to run it on."""

import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from sqlalchemy import exists, select

from benchmarks.usage import Usage
from cltheory_service.runtime.home import Home
from cltheory_service.store.database import Database
from cltheory_service.store.tables import TrialRow
from tests.stack.service import Command, eventually

GRID = {
    "objective": "infonce",
    "dataset": "gaussian",
    "dataset.dim": 64,
    "encoder": "linear",
    "d": [8, 16, 32],
    "N": [32, 128],
    "temperature": [0.1, 0.2, 0.5, 1],
    "augmentation_strength": [0.2, 0.4, 0.6, 0.8],
    "learning_rate": 1e-3,
    "steps": 500,
    "log_points": 20,
}
LEARNING_RATES = {"temperature": 0.5, "learning_rate": [3e-4, 1e-3, 3e-3, 1e-2]}
"""The changes that put four learning rates in place of the four temperatures."""
SEEDS, CPUS = 2, 2
SECONDS_TO_SETTLE = 10
"""Between starting Ray and MLflow and starting the clock, for us and for the peer."""


class Timed(NamedTuple):
    sweep: str
    trials: int
    seconds: float
    seconds_with_report: float
    cpu_seconds: dict[str, float]
    peak_bytes: dict[str, int]
    """By role, up to the end of the report."""

    @property
    def each(self) -> float:
        return self.seconds / self.trials


def spec(seeds: int = SEEDS, **changes: Any) -> dict[str, Any]:
    return {"parameters": GRID | changes, "seeds": seeds, "analysers": [], "reuse": False}


@contextlib.contextmanager
def serving(home: Path | None = None, **settings: str) -> Iterator[Command]:
    """`cltheory serve`, on a new home unless one is given."""
    with tempfile.TemporaryDirectory() as scratch:
        home = home or Path(scratch, "home")
        service = Command(home, "serve", "--port", 0, CLTHEORY_CPUS=str(CPUS), **settings)
        try:
            service.connect()
            time.sleep(SECONDS_TO_SETTLE)
            yield service
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                service.__exit__()


def client_of(service: Command) -> httpx.Client:
    """It raises for any answer that is not a success."""
    hooks = {"response": [httpx.Response.raise_for_status]}
    url = service.urls["API"]
    return httpx.Client(base_url=url, timeout=600, trust_env=False, event_hooks=hooks)


def timed(service: Command, seeds: int = SEEDS, **changes: Any) -> Timed:
    """From the POST until SQL and MLflow have the last trial, with its artefacts."""
    with client_of(service) as client, Usage(service.process.pid) as usage:
        began = time.perf_counter()
        sweep = client.post("/v1/sweeps", json=spec(seeds, **changes)).json()
        while not _is_mirrored(client, sweep):
            time.sleep(1 if sweep["mlflow_pending"] > 40 else 0.1)  # Asking costs CPU too.
            sweep = client.get(f"/v1/sweeps/{sweep['id']}").json()
        seconds = time.perf_counter() - began
        cpu_seconds = usage.cpu_seconds
        trials = service.settled(sweep["id"])["trials"]
    if trials["finished"] != trials["total"] or trials["reused"]:
        raise RuntimeError(f"not every trial was trained: {trials}")
    return Timed(
        sweep["id"],
        trials["total"],
        seconds,
        time.perf_counter() - began,
        cpu_seconds,
        usage.peak_bytes,
    )


def seconds_to_first_step(service: Command) -> float:
    """From the POST of the grid until SQL says that a trial has taken a step. It is cancelled."""
    with (
        client_of(service) as client,
        contextlib.closing(Database(Home(service.home).database_url)) as db,
    ):
        db.scalar(select(1))
        began = time.perf_counter()
        sweep = client.post("/v1/sweeps", json=spec()).json()["id"]
        stepped = select(exists().where(TrialRow.sweep_id == sweep, TrialRow.step > 0))
        eventually(lambda: db.scalar(stepped), pause=0.025)
        seconds = time.perf_counter() - began
    service.post(sweep, "cancel")
    service.settled(sweep)
    return seconds


def _is_mirrored(client: httpx.Client, sweep: dict[str, Any]) -> bool:
    """`mlflow_pending` stays at 1 until the sweep's report has been drawn and sent as well."""
    if sweep["state"] != "finished" or sweep["mlflow_pending"] > 1:
        return False
    return "\ncltheory_mlflow_backlog 0.0\n" in client.get("/metrics").text
