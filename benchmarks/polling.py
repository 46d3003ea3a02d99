"""How the API answers twenty clients while the reference grid keeps every core busy."""

import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httpx
import numpy as np

from benchmarks.findings import Finding
from benchmarks.reference import client_of, serving, spec
from tests.stack.service import Command

CLIENTS, SECONDS_BETWEEN_REQUESTS = 20, 1.0
ROUTES = {
    "the sweep": "/v1/sweeps/{}",
    "its trials": "/v1/sweeps/{}/trials",
    "its results": "/v1/results?sweep={}",
    "its scaling": "/v1/scaling?sweep={}&metric=train.loss&by=d",
}


class Answer(NamedTuple):
    route: str
    seconds: float
    failed: bool


def while_a_sweep_runs() -> Iterator[Finding]:
    ended = threading.Event()
    with serving() as service, client_of(service) as client, ThreadPoolExecutor(CLIENTS) as pool:
        began = time.perf_counter()
        sweep = client.post("/v1/sweeps", json=spec()).json()["id"]
        polls = [pool.submit(_poll, service, sweep, place, ended) for place in range(CLIENTS)]
        try:
            while client.get(f"/v1/sweeps/{sweep}").json()["mlflow_pending"]:
                time.sleep(1)
        finally:
            ended.set()
        seconds = time.perf_counter() - began
        answers = [answer for poll in polls for answer in poll.result()]
    errors = sum(answer.failed for answer in answers)
    found = f"{errors} errors in {len(answers):,} requests; the sweep took {seconds:.0f} s"
    yield Finding(f"{CLIENTS} clients polling", found, "no errors", not errors)
    yield _latency("all routes", answers)
    for route in ROUTES:
        yield _latency(route, [answer for answer in answers if answer.route == route])


def _poll(service: Command, sweep: str, place: int, ended: threading.Event) -> list[Answer]:
    """The clients start at different moments and routes, as people would."""
    answers, routes = [], itertools.islice(itertools.cycle(ROUTES), place, None)
    pause = SECONDS_BETWEEN_REQUESTS * place / CLIENTS
    with client_of(service) as client:
        while not ended.wait(pause):
            route, began, failed = next(routes), time.perf_counter(), False
            try:
                client.get(ROUTES[route].format(sweep))
            except httpx.HTTPError:
                failed = True
            answers.append(Answer(route, time.perf_counter() - began, failed))
            pause = SECONDS_BETWEEN_REQUESTS
    return answers


def _latency(name: str, answers: list[Answer]) -> Finding:
    median, tail = np.percentile([1000 * answer.seconds for answer in answers], [50, 99])
    return Finding(f"latency, {name}", f"median {median:.0f} ms, 99th percentile {tail:.0f} ms")
