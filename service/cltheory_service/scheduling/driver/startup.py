"""What a driver does before it knows its sweep, and so may do once for all in a fork server."""

import functools
import importlib
import os
import sys

from cltheory_workers.startup import lasting_objects, preload_ray

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # SQL has the results.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # Recovery is from SQL, never from Tune's snapshot.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # The searcher sets the real limit.
    # Or Tune would itself restart a pack whose node was stopped, without telling the dispatcher.
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",
}
_MODULES = (
    "cltheory_service.scheduling.driver.tune",
    "cltheory_service.settings",
    "sqlalchemy.dialects.sqlite",
)


@functools.cache
def prepare_driver() -> None:
    os.environ.update(_TUNE_SETTINGS)
    # Tune would spend most of a second importing it, only to see that our callback is not its own.
    sys.modules["mlflow"] = None  # type: ignore[assignment]
    with lasting_objects():
        for module in _MODULES:
            importlib.import_module(module)
        importlib.import_module("sqlalchemy.orm").configure_mappers()
        preload_ray()
