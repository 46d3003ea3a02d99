"""What `cltheory move` does: it copies an embedded home to PostgreSQL and a shared storage."""

import contextlib
import filecmp
import shutil
from collections.abc import Callable
from pathlib import Path

from pydantic_core import to_json

from cltheory_core.plugins.stored_metrics import known_traces
from cltheory_service.catalog.plugin_history import adopting, recall_plugins
from cltheory_service.errors import Conflict, NotFound
from cltheory_service.records import Sweep
from cltheory_service.reports.cache import Reports
from cltheory_service.results.select import Selection, select
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.places import database_of, upgrade
from cltheory_service.settings import Settings
from cltheory_service.store import moving, sweeps
from cltheory_service.store.database import Database
from cltheory_service.store.tokens import Tokens
from cltheory_service.stored_state import open_state
from cltheory_workers.storage import Storage

_FOLDERS = ("checkpoints", "datasets", "trials")


def move_home(root: Path, settings: Settings, say: Callable[[str], None]) -> None:
    """All of it or nothing. The home keeps all that it has, and is upgraded as at any start."""
    if not settings.database_url:
        raise Conflict("set CLTHEORY_DATABASE_URL to the PostgreSQL database that is to get it")
    if not (root / "cltheory.db").is_file():
        raise NotFound(f"{root} has no cltheory.db; give the folder that was CLTHEORY_HOME")
    embedded = settings.model_copy(update={"home": root, "database_url": None, "storage": None})
    with contextlib.ExitStack() as stack:
        if root != settings.home:
            try:
                stack.enter_context(Home(root).claim())
            except Conflict:
                raise Conflict(f"another cltheory is using {root}; stop it first") from None
        recall_plugins(root)
        plugins = dict(known_traces())
        new = stack.enter_context(open_state(settings))
        old = stack.enter_context(contextlib.closing(database_of(embedded)))
        _check_has_its_files(old, Home(root))
        files = upgrade(old, embedded)
        sweeps.purge(old)
        moving.check_no_clash(old, new.db)
        count, had_tokens = _copy_files(files, new.storage), new.tokens.ever_made()
        say(f"Copied {count:,} files to {new.storage.uri}, and read each back.")
        with adopting(new.home.root, plugins), moving.copying(old, new.db) as copy:
            moved = sweeps.newest_first(old, before=None, limit=1 << 30)
            for sweep in moved:
                if _answers(old, files, sweep) != _answers(copy, new.storage, sweep):
                    raise Conflict(f"the answers on {sweep.id} would change, so nothing was moved")
                say(f"{sweep.id} ({sweep.name}) gives the same results, fits and verdicts.")
        say(f"Moved {len(moved):,} sweeps to {new.db.name}. {root} still has them too.")
        if had_tokens and Tokens(old).any_in_use():
            say("Its tokens were left behind, because that database has its own.")


def _check_has_its_files(db: Database, home: Home) -> None:
    if db.refers_to_files() and not any((home.storage / name).is_dir() for name in _FOLDERS):
        raise NotFound(f"{home.storage} lacks the home's files; copy its storage there first")


def _copy_files(source: Storage, target: Storage) -> int:
    """A data set is named by its content, so one that the target has stays."""
    assert source.folder
    if source.folder == target.folder:
        return 0
    known = {f"datasets/{name}" for name in target.names("datasets")}
    paths = (path for name in _FOLDERS for path in (source.folder / name).rglob("[!.]*"))
    keys = {path.relative_to(source.folder).as_posix() for path in paths if path.is_file()} - known
    for key in sorted(keys):
        with source.as_file(key) as path:
            with path.open("rb") as original, target.create(key) as copy:
                shutil.copyfileobj(original, copy)
            with target.as_file(key) as stored:
                if not filecmp.cmp(path, stored, shallow=False):
                    raise Conflict(f"{key} came back changed from {target.uri}; nothing was moved")
    return len(keys)


def _answers(db: Database, storage: Storage, sweep: Sweep) -> bytes:
    report = Reports(db, storage).of(sweep.id)
    results = [(one.trial.id, one.values, one.control) for one in select(db, Selection([sweep.id]))]
    fits = [section.answer for section in report.metrics]
    return to_json([results, fits, report.verdicts, report.ranking, report.conclusion])
