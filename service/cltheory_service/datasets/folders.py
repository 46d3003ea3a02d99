"""Registering folders in the background: a million images take far longer than a request may.

Only the outcome is stored. Work that a restart cuts short has changed nothing, and is asked again.
"""

import logging
import threading
from dataclasses import dataclass, field
from pathlib import Path

from cltheory_core.data.readers.load import check_image_options, load_folder
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.problems import InvalidInput, refusal
from cltheory_service.datasets.uploads import Datasets
from cltheory_service.errors import NotFound, ServiceError
from cltheory_service.records import Caller, Registration
from cltheory_workers.storage import StorageError

logger = logging.getLogger(__name__)


class _Abandoned(Exception):
    pass


@dataclass
class _Job:
    news: Registration
    abandoned: threading.Event = field(default_factory=threading.Event)

    def tell(self, **changes: object) -> None:
        self.news = self.news.model_copy(update=changes)

    def progress(self, stage: str, done: int, total: int) -> None:
        if self.abandoned.is_set():
            raise _Abandoned
        self.tell(state=stage, done=done, total=total)


class Registrations:
    """It reads any path on this machine, so a front end must offer it to admins alone."""

    def __init__(self, datasets: Datasets) -> None:
        self._datasets, self._lock = datasets, threading.Lock()
        self._jobs: dict[str, _Job] = {}

    def start(self, name: str, path: str, options: ReadingOptions, caller: Caller) -> Registration:
        """It takes the place of any that is under way for this name."""
        self._datasets.check_name(name, caller)
        check_image_options(options)
        if not _is_folder(Path(path)):
            cause = f"{path!r} is no folder of images on the service's machine"
            raise refusal("path", cause, "give its whole path there, and mount it")
        job = _Job(first := Registration(name=name, path=path, state="listing"))
        with self._lock:
            if earlier := self._jobs.get(name):
                earlier.abandoned.set()
            self._jobs[name] = job
        work = threading.Thread(target=self._run, args=(job, options, caller), daemon=True)
        work.start()
        return first

    def status(self, name: str) -> Registration:
        if not (job := self._jobs.get(name)):
            raise NotFound(
                f"no folder has been sent for {name} since the service started; "
                "if it is not among the data sets, register it again"
            )
        return job.news

    def close(self) -> None:
        """Nothing is stored after this. It does not wait for a disk that has stalled."""
        with self._lock:
            for job in self._jobs.values():
                job.abandoned.set()

    def _run(self, job: _Job, options: ReadingOptions, caller: Caller) -> None:
        try:
            folder = load_folder(Path(job.news.path), options, job.progress)
            with self._lock:
                if not job.abandoned.is_set():
                    upload, _ = self._datasets.store(job.news.name, folder, caller, options)
                    job.tell(state="registered", dataset=upload)
        except _Abandoned:
            pass
        except Exception as error:
            if not isinstance(error, InvalidInput | ServiceError | StorageError):
                logger.exception("registering a folder failed")
            job.tell(state="failed", error=str(error) or type(error).__name__)


def _is_folder(path: Path) -> bool:
    try:
        return path.is_absolute() and bool(path.name) and path.is_dir()
    except OSError:
        return False
