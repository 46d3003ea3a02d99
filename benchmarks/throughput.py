"""The reference grid's trials per hour, against plain Ray Tune and at ten times its size."""

import contextlib
import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.findings import Finding, at_least, at_most
from benchmarks.reference import (
    CPUS,
    GRID,
    LEARNING_RATES,
    SECONDS_TO_SETTLE,
    SEEDS,
    Timed,
    seconds_to_first_step,
    serving,
    timed,
)
from benchmarks.usage import fork_servers_bytes
from cltheory_service.cluster.embedded import EmbeddedRay
from cltheory_service.mirror.offline import OFFLINE_MLFLOW
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.processes.environment import scratch_folder
from cltheory_service.settings import Settings

ROUNDS, STARTS = 3, 5


def against_the_peer() -> Iterator[Finding]:
    with serving() as service:
        pairs = [(timed(service), timed(service, **LEARNING_RATES)) for _ in range(ROUNDS)]
        rounds, other_rounds = zip(*pairs, strict=True)
        ours, rates = _median(rounds), _median(other_rounds)
        service.assert_mlflow_agrees(ours.sweep)
        rows = service.get(f"/v1/results?sweep={ours.sweep}")["items"]
    each = ", ".join(f"{one.seconds:.1f}" for one in rounds)
    yield Finding("reference grid", f"{3600 / ours.each:,.0f} trials an hour (rounds of {each} s)")
    yield Finding("with its report in MLflow too", f"{ours.seconds_with_report:.1f} s")
    yield Finding("its CPU-seconds", _profile(ours))
    figures = f"{rates.seconds:.1f} s against {ours.seconds:.1f}"
    yield at_most("with four learning rates", rates.seconds / ours.seconds, 1.15, figures)
    yield from on_an_idle_service()
    for name, tracked, least in (("the peer", True, 14), ("the peer, untracked", False, 3)):
        peer = _peer(tracked=tracked)
        figures = f"{ours.each:.3f} s a trial against {peer['seconds'] / peer['trials']:.3f}"
        yield at_least(f"against {name}", peer["seconds"] / ours.seconds, least, figures)
    loss = statistics.fmean(row["train.loss"] for row in rows)
    yield Finding("mean last loss", f"{loss:.4f} against the peer's {peer['loss']:.4f}")


def on_an_idle_service() -> Iterator[Finding]:
    """The first round is the service's first sweep."""
    with serving() as service:
        idle_bytes, rounds = fork_servers_bytes(service.process.pid), []
        for _ in range(STARTS):
            rounds.append(seconds_to_first_step(service))
            time.sleep(SECONDS_TO_SETTLE / 2)
    seconds, each = statistics.median(rounds), ", ".join(f"{one:.2f}" for one in rounds)
    found = f"{seconds:.2f} s (rounds of {each})"
    yield Finding("from the POST to the first step", found, "at most 1.5 s", seconds <= 1.5)
    yield Finding("the idle fork servers' own memory", f"{idle_bytes / 1e6:.0f} MB")


def at_ten_times_the_size() -> Iterator[Finding]:
    """Each on a service of its own, so that neither inherits the other's memory."""
    with serving() as service:
        small = timed(service)
    with serving() as service:
        large = timed(service, 10 * SEEDS)
    figures = f"{large.each:.3f} s against {small.each:.3f}"
    yield at_most(f"{large.trials:,} trials: time for each", large.each / small.each, 1.3, figures)
    for role in ("service", "driver"):
        few, many = (one.peak_bytes[role] / 1e6 for one in (small, large))
        figures = f"{many:.0f} MB against {few:.0f}"
        yield at_most(f"{large.trials:,} trials: the {role}'s memory", many / few, 1.3, figures)


def _median(rounds: Sequence[Timed]) -> Timed:
    return sorted(rounds, key=lambda one: one.seconds)[len(rounds) // 2]


def _profile(sweep: Timed) -> str:
    return ", ".join(f"{role} {spent:.1f}" for role, spent in sweep.cpu_seconds.items())


def _peer(*, tracked: bool) -> dict[str, float]:
    """On a new Ray, started as the service starts its own, but with Ray's usual workers."""
    with contextlib.ExitStack() as cleanup:
        home = Home(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        cleanup.enter_context(home.claim())
        scratch = Path(cleanup.enter_context(scratch_folder()))
        settings = Settings(home=home.root, cpus=CPUS, gpus=0, keep_warm=False)
        ray = EmbeddedRay(home, scratch, settings)
        cleanup.callback(ray.stop)
        ray.wait()
        grid, result = GRID | {"seed": [*range(SEEDS)]}, home.root / "peer.json"
        arguments = [json.dumps(grid), str(result)]
        arguments += [str(home.mlflow)] if tracked else []
        time.sleep(SECONDS_TO_SETTLE)
        path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        env = OFFLINE_MLFLOW | {"PYTHONPATH": os.pathsep.join(path)}
        script = ray.launch("benchmarks.peer", *arguments, env=env, log=home.logs / "peer.log")
        cleanup.callback(script.stop)
        while script.alive:
            time.sleep(0.5)
        if script.failed:
            raise RuntimeError(f"the peer failed:\n{script.last_words()}")
        return json.loads(result.read_text())
