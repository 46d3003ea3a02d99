"""The service's steps per second on one ResNet-18, against a bare loop on the same batches."""

import contextlib
import io
import itertools
import time
from collections.abc import Iterator

import torch

from benchmarks.findings import Finding, at_least
from benchmarks.images import cifar_like
from benchmarks.loops import RESNET, bare_loop
from benchmarks.reference import CPUS, serving
from cltheory_core import configure
from cltheory_core.data.arrays import Arrays
from cltheory_service.runtime.home import Home
from cltheory_service.store import trials
from cltheory_service.store.database import Database

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
POINTS, STEPS_A_POINT = 7, 50 if ON_GPU else 1
"""The first point warms up, and is not timed."""
TRIAL = RESNET | {"steps": 1000 * STEPS_A_POINT, "log_points": 1000}


def against_a_bare_loop() -> Iterator[Finding]:
    """The service also augments, saves checkpoints and feeds SQL and MLflow, on the same cores."""
    data = cifar_like()
    (ours, our_loss), (theirs, their_loss) = _served(data), _bare(data)
    steps = (POINTS - 1) * STEPS_A_POINT
    figures = f"{steps / ours:.4g} against {steps / theirs:.4g}, on {DEVICE.type}"
    yield at_least("ResNet-18, N = 256: steps a second", theirs / ours, 0.97, figures)
    yield Finding("its last loss", f"{our_loss:.4f} against the bare loop's {their_loss:.4f}")


def _served(data: Arrays) -> tuple[float, float]:
    """The seconds from the first point's arrival in SQL to the last's, and the last's loss."""
    data.save(file := io.BytesIO())
    resources = {"cpu": CPUS, "gpu": int(ON_GPU)}
    with (
        serving(CLTHEORY_GPUS=str(resources["gpu"])) as service,
        contextlib.closing(Database(Home(service.home).database_url)) as db,
    ):
        service.request("PUT", "/v1/datasets/images", content=file.getvalue())
        document = {"parameters": TRIAL, "seeds": 1, "analysers": [], "resources": resources}
        trial, curve = service.trials(service.submit(document))[0]["id"], []
        while len(curve) < POINTS:
            time.sleep(10)
            if error := trials.get(db, trial).error:
                raise RuntimeError(error)
            curve = [p for p in trials.points(db, trial) if p.metric == "train.loss"][:POINTS]
    return (curve[-1].recorded_at - curve[0].recorded_at).total_seconds(), curve[-1].value


def _bare(data: Arrays) -> tuple[float, float]:
    """From the same weights, with the machine to itself and its batches ready."""
    torch.set_num_threads(CPUS)
    config = configure(TRIAL, datasets={"images": data})
    _, *timed = itertools.islice(bare_loop(config, DEVICE, STEPS_A_POINT), POINTS)
    return sum(stretch.seconds for stretch in timed), timed[-1].loss
