"""What `cltheory node drivers` does: it is the service's node in Ray, and its supervisor.

It learns of work from SQL alone, and leaves the list of nodes in its home for the service.
"""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import NoReturn

from cltheory_service.cluster.attached import AttachedRay
from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.logs import log_to
from cltheory_service.runtime.places import Places, database_of
from cltheory_service.scheduling.supervisor import Supervisor, launch_driver
from cltheory_service.settings import Settings
from cltheory_service.store.database import Database
from cltheory_service.store.service_lock import is_served
from cltheory_workers.storage import open_storage


def keep_drivers(settings: Settings, say: Callable[[str], None]) -> NoReturn:
    """Drivers run only while a service of this version does, so that stopping it stops them."""
    if not (settings.database_url and settings.storage and settings.ray_address):
        raise Conflict("set CLTHEORY_DATABASE_URL, CLTHEORY_STORAGE and CLTHEORY_RAY_ADDRESS")
    home = Home(settings.home)
    with home.claim(), contextlib.closing(database_of(settings)) as db:
        log_to(home.service_log)
        places = Places(home, db, open_storage(settings.storage))
        ray = AttachedRay(home, home.root, settings)
        try:
            ray.wait()
            say(f"Joined Ray at {settings.ray_address}.")
            while True:
                _await_service(db, say)
                say("Running the service's drivers.")
                _supervise(
                    db, Supervisor(places, functools.partial(launch_driver, places, settings, ray))
                )
        finally:
            ray.stop()


def _await_service(db: Database, say: Callable[[str], None]) -> None:
    told = None
    while True:
        try:
            if is_served(db) and db.is_current():
                return
            cause = f"no service of this version is using {db.name}"
        except Unavailable as error:
            cause = str(error)
        if cause != told:
            say(f"Waiting: {(told := cause)}")
        time.sleep(1)


def _supervise(db: Database, supervisor: Supervisor) -> None:
    """Until the service has stopped. An outage of the database is waited out."""
    supervisor.start()
    try:
        while True:
            with contextlib.suppress(Unavailable):
                if not is_served(db):
                    return
            time.sleep(1)
    finally:
        supervisor.stop()
