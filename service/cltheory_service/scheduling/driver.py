"""The process that runs one sweep's `Tuner`. Its arguments are the sweep's id and epoch."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from pathlib import Path

from ray import tune

from cltheory_service.labels import sweep_title
from cltheory_service.logs import log_to
from cltheory_service.nodes.connection import join_ray
from cltheory_service.processes.watchdog import expect_again_within
from cltheory_service.scheduling.dispatcher import Dispatcher
from cltheory_service.scheduling.tuning import (
    SECONDS_UNTIL_HUNG,
    Dispatched,
    QueuedPacks,
    Reports,
    Workers,
)
from cltheory_service.settings import Settings
from cltheory_service.store.database import Database
from cltheory_service.store.records import Lease
from cltheory_workers.trainable import PackTrainable

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # SQL has the results.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # Recovery is from SQL, never from Tune's snapshot.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # The searcher sets the real limit.
}


def main(lease: Lease) -> None:
    expect_again_within(SECONDS_UNTIL_HUNG)
    os.environ.update(_TUNE_SETTINGS)
    # Tune would spend most of a second importing it, only to see that our callback is not its own.
    sys.modules["mlflow"] = None  # type: ignore[assignment]
    url, storage = os.environ["CLTHEORY_DRIVER_DATABASE"], os.environ["CLTHEORY_DRIVER_STORAGE"]
    log_to(Path(os.environ["CLTHEORY_DRIVER_LOG"]))
    Dispatched.dispatcher = Dispatcher(Database(url), lease, storage, Settings().checkpoint_seconds)
    sweep = Dispatched.dispatcher.sweep
    Dispatched.census = join_ray(sweep_title(sweep.name, sweep.id))
    # The dashboard names actors, tasks and processes after the class.
    name = re.sub(r"[^A-Za-z0-9]+", "_", f"{sweep.name[:40]}_{sweep.id}").strip("_")
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch:
        tune.Tuner(
            type(name, (PackTrainable,), {}),
            tune_config=tune.TuneConfig(
                search_alg=QueuedPacks(),
                scheduler=Reports(),  # type: ignore[no-untyped-call]
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["label"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=name,
                storage_path=scratch,
                callbacks=[Workers()],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()


if __name__ == "__main__":
    main(Lease(sweep_id=sys.argv[1], epoch=int(sys.argv[2])))
