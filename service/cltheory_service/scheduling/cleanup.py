"""Removing the files that SQL no longer needs. It is safe at any time."""

from cltheory_service.records import OPEN
from cltheory_service.store import sweeps, trials
from cltheory_service.store.database import Database
from cltheory_workers.storage import Storage, checkpoint_folder


def tidy(db: Database, storage: Storage, sweep_id: str) -> bool:
    """A failed trial keeps its checkpoints, for a retry. A deleted sweep keeps nothing.

    False if a backup still needs a deleted sweep's files.
    """
    storage.ping()
    saved = storage.names(checkpoint_folder(sweep_id))
    unfinished = trials.ids_in(db, sweep_id, (*OPEN, "failed"))
    for trial_id in set(saved) - unfinished:
        storage.remove(checkpoint_folder(sweep_id, trial_id))
    if not unfinished:
        storage.remove(checkpoint_folder(sweep_id))
    if sweeps.exists(db, sweep_id):
        return True
    with db.between_backups() as free:
        for trial_id in storage.names("trials") if free else ():
            if trial_id.startswith(f"{sweep_id}-"):
                storage.remove(f"trials/{trial_id}")
        return free
