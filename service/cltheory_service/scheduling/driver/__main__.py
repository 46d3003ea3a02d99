"""The process that runs one sweep's `Tuner`. Its arguments are the sweep's id and epoch."""

import os
import sys
from pathlib import Path

from cltheory_service.runtime.logs import log_to
from cltheory_service.runtime.processes.watchdog import SECONDS_UNTIL_HUNG, expect_again_within
from cltheory_service.scheduling.driver.startup import prepare_driver


def main(sweep_id: str, epoch: int) -> None:
    expect_again_within(SECONDS_UNTIL_HUNG)
    prepare_driver()
    from cltheory_service.cluster.node_list import join_ray
    from cltheory_service.records import Lease
    from cltheory_service.results.labels import sweep_title
    from cltheory_service.scheduling.driver.dispatcher import Dispatcher
    from cltheory_service.scheduling.driver.tune import fit
    from cltheory_service.settings import Settings
    from cltheory_service.store.database import Database

    url, storage = os.environ["CLTHEORY_DRIVER_DATABASE"], os.environ["CLTHEORY_DRIVER_STORAGE"]
    log_to(Path(os.environ["CLTHEORY_DRIVER_LOG"]))
    lease = Lease(sweep_id=sweep_id, epoch=epoch)
    dispatcher = Dispatcher(
        Database(url, patience=120), lease, storage, Settings().checkpoint_seconds
    )
    fit(dispatcher, join_ray(sweep_title(dispatcher.sweep.name, sweep_id)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
