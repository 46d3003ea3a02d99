"""The reference grid's trials per hour, against plain Ray Tune and at ten times its size."""

import contextlib
import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.findings import Finding, at_least, at_most
from benchmarks.reference import CPUS, GRID, SECONDS_TO_SETTLE, SEEDS, Timed, serving, timed
from cltheory_service.cluster.embedded import EmbeddedRay
from cltheory_service.mirror.worker import OFFLINE_MLFLOW
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.processes.environment import scratch_folder
from cltheory_service.settings import Settings

ROUNDS = 3


def against_the_peer() -> Iterator[Finding]:
    with serving() as service:
        rounds = [timed(service) for _ in range(ROUNDS)]
        ours = sorted(rounds, key=lambda one: one.seconds)[ROUNDS // 2]
        service.assert_mlflow_agrees(ours.sweep)
        rows = service.get(f"/v1/results?sweep={ours.sweep}")["items"]
    each = ", ".join(f"{one.seconds:.1f}" for one in rounds)
    yield Finding("reference grid", f"{3600 / ours.each:,.0f} trials an hour (rounds of {each} s)")
    yield Finding("with its report in MLflow too", f"{ours.seconds_with_report:.1f} s")
    yield Finding("its CPU-seconds", _profile(ours))
    for name, tracked, least in (("the peer", True, 10), ("the peer, untracked", False, 2.5)):
        peer = _peer(tracked=tracked)
        figures = f"{ours.each:.3f} s a trial against {peer['seconds'] / peer['trials']:.3f}"
        yield at_least(f"against {name}", peer["seconds"] / ours.seconds, least, figures)
    loss = statistics.fmean(row["train.loss"] for row in rows)
    yield Finding("mean last loss", f"{loss:.4f} against the peer's {peer['loss']:.4f}")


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


def _profile(sweep: Timed) -> str:
    return ", ".join(f"{role} {spent:.1f}" for role, spent in sweep.cpu_seconds.items())


def _peer(*, tracked: bool) -> dict[str, float]:
    """On a new Ray, started just as the service starts its own."""
    with contextlib.ExitStack() as cleanup:
        home = Home(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        cleanup.enter_context(home.claim())
        scratch = Path(cleanup.enter_context(scratch_folder()))
        ray = EmbeddedRay(home, scratch, Settings(home=home.root, cpus=CPUS, gpus=0))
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
