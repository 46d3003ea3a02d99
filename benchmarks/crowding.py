"""How a small sweep's status and page answer while the largest sweep that is allowed is handled."""

import contextlib
import itertools
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from benchmarks.findings import Finding
from benchmarks.reference import serving
from cltheory_api.pages.visit import WHOLE_HEADER

SMALL = {"parameters": {"encoder": "linear", "dataset.dim": 8, "d": [2, 4, 8], "N": 8, "steps": 20}}
LARGE = {
    "seeds": 1000,
    "analysers": [],
    "parameters": SMALL["parameters"]
    | {"d": 4, "steps": 2, "log_points": 1, "temperature": {"min": 0.1, "max": 0.9, "count": 100}},
}
VIEWERS, SECONDS_BETWEEN_REQUESTS, MOST_SECONDS = 40, 0.1, 2


def beside_the_largest_sweep() -> Iterator[Finding]:
    ended, waits, took = threading.Event(), defaultdict[str, list[float]](list), {}

    def watch(name: str, ask: Callable[[], object]) -> None:
        while not ended.wait(SECONDS_BETWEEN_REQUESTS):
            began = time.perf_counter()
            ask()
            waits[name].append(time.perf_counter() - began)

    def take_the_write_lock() -> None:
        with contextlib.closing(sqlite3.connect(service.home / "cltheory.db", timeout=60)) as db:
            db.executescript("BEGIN IMMEDIATE; COMMIT")

    @contextlib.contextmanager
    def timed(name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        took[name] = time.perf_counter() - began

    def get(path: str) -> httpx.Response:
        response: httpx.Response = service.request("GET", path, headers={WHOLE_HEADER: "1"})
        return response

    with serving() as service, ThreadPoolExecutor(VIEWERS + 3) as pool:
        service.settled(small := service.submit(SMALL))
        asked = {
            "status": lambda: get(f"/v1/sweeps/{small}"),
            "page": lambda: get(f"/sweeps/{small}"),
            "write": take_the_write_lock,
        }
        watchers = [pool.submit(watch, *one) for one in asked.items()]
        try:
            with timed("submitted"):
                large = service.submit(LARGE)
            with timed(f"viewed {VIEWERS} times at once"):
                list(pool.map(get, itertools.repeat(f"/sweeps/{large}", VIEWERS)))
            with timed("its progress polled 400 times"):
                list(pool.map(get, itertools.repeat(f"/sweeps/{large}/progress", 400)))
            with timed("cancelled"):
                service.post(large, "cancel")
            with timed("deleted"):
                service.request("DELETE", f"/v1/sweeps/{large}")
        finally:
            ended.set()
        for watcher in watchers:
            watcher.result()
    yield Finding("100,000 trials", ", ".join(f"{name} in {s:.0f} s" for name, s in took.items()))
    for name in ("status", "page"):
        median, tail = np.percentile(waits[name], [50, 99])
        found = f"median {median:.2f} s, 99th percentile {tail:.2f} s, of {len(waits[name]):,}"
        yield Finding(
            f"a small sweep's {name}", found, f"under {MOST_SECONDS} s", tail < MOST_SECONDS
        )
    longest = max(waits["write"])
    yield Finding("another writer's longest wait", f"{longest:.2f} s", "under 1 s", longest < 1)
