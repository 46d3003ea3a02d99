"""The service's steps per second on one ResNet-18, against a bare loop on the same batches."""

import contextlib
import io
import itertools
import time
from collections.abc import Iterator, Sequence

import torch

from benchmarks.findings import Finding, at_least
from benchmarks.images import cifar_like
from benchmarks.loops import RESNET, Stretch, bare_loop, trainer_loop
from benchmarks.reference import CPUS, serving
from benchmarks.usage import Usage
from cltheory_core import configure
from cltheory_core.data.arrays import Arrays
from cltheory_service.records import Point
from cltheory_service.runtime.home import Home
from cltheory_service.store import trials
from cltheory_service.store.database import Database

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
POINTS, STEPS_A_POINT = 7, 50 if ON_GPU else 1
"""The first point warms up, and is not timed."""
TRIAL = RESNET | {"steps": 16 * STEPS_A_POINT, "log_points": 16}
"""Its test of convergence, half-way, comes after the timed steps."""


def against_a_bare_loop() -> Iterator[Finding]:
    """The service also augments, saves checkpoints and feeds SQL and MLflow, on the same cores."""
    data = cifar_like()
    ours, our_loss, others = _served(data)
    torch.set_num_threads(CPUS)
    config = configure(TRIAL, datasets={"images": data})
    # They take turns, so that a change in the machine's speed touches both alike.
    turns = zip(
        bare_loop(config, DEVICE, STEPS_A_POINT), trainer_loop([config], DEVICE), strict=False
    )
    _, *timed = itertools.islice(turns, POINTS)
    (theirs, their_loss), (alone, _) = map(_total, zip(*timed, strict=True))
    steps = (POINTS - 1) * STEPS_A_POINT
    figures = f"{steps / ours:.4g} against {steps / theirs:.4g}, on {DEVICE.type}"
    yield at_least("ResNet-18, N = 256: steps a second", theirs / ours, 0.97, figures)
    yield Finding("the trainer with no service", f"{theirs / alone:.2f}x the bare loop's")
    shares = ", ".join(f"{role} {share:.1%}" for role, share in others.items() if share)
    yield Finding("the share of a core that others took", f"{sum(others.values()):.1%} ({shares})")
    yield Finding("its last loss", f"{our_loss:.4f} against the bare loop's {their_loss:.4f}")


def _served(data: Arrays) -> tuple[float, float, dict[str, float]]:
    """The seconds from the first point's arrival in SQL to the last's, and the last's loss.

    Also the share of a core that each other role took meanwhile.
    """
    data.save(file := io.BytesIO())
    resources = {"cpu": CPUS, "gpu": int(ON_GPU)}
    with (
        serving(CLTHEORY_GPUS=str(resources["gpu"])) as service,
        contextlib.closing(Database(Home(service.home).database_url)) as db,
    ):
        service.request("PUT", "/v1/datasets/images", content=file.getvalue())
        document = {"parameters": TRIAL, "seeds": 1, "analysers": [], "resources": resources}
        trial = service.trials(service.submit(document))[0]["id"]
        _await_losses(db, trial, 1)
        with Usage(service.process.pid, every=3600) as usage:  # Sampling would take a core too.
            began, curve = time.perf_counter(), _await_losses(db, trial, POINTS)
            window, spent = time.perf_counter() - began, usage.cpu_seconds
    others = {role: seconds / window for role, seconds in spent.items() if role != "workers"}
    return (curve[-1].recorded_at - curve[0].recorded_at).total_seconds(), curve[-1].value, others


def _await_losses(db: Database, trial: str, count: int) -> list[Point]:
    curve: list[Point] = []
    while len(curve) < count:
        time.sleep(10)
        if error := trials.get(db, trial).error:
            raise RuntimeError(error)
        curve = [p for p in trials.points(db, trial) if p.metric == "train.loss"][:count]
    return curve


def _total(timed: Sequence[Stretch]) -> Stretch:
    return Stretch(sum(stretch.seconds for stretch in timed), timed[-1].loss)
