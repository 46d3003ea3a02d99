"""The service's log: a JSON object on each line. Drivers append to the same file."""

import contextlib
import json
import logging
import re
from collections import deque
from datetime import UTC, datetime
from pathlib import Path

_FIELDS = ("sweep_id", "trial_id", "user", "attempt", "step", "error")
"""What a call may add through `extra`."""
_TOKEN = re.compile(r"clt_[\w-]{20,}")
_MOST_LINES_WAITING = 1000


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": record.getMessage(),
            **{name: v for name in _FIELDS if (v := getattr(record, name, None)) is not None},
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return _TOKEN.sub("[token]", json.dumps(entry, default=str))


class WholeLines(logging.Handler):
    """Appends a line whole or not at all: half of one would spoil the next, from any process.

    Lines for which the disk has no room wait, and go out before the next.
    """

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file
        self._waiting: deque[bytes] = deque(maxlen=_MOST_LINES_WAITING)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._waiting.append(f"{self.format(record)}\n".encode())
        except Exception:
            self.handleError(record)
        self.flush()

    def flush(self) -> None:
        assert self.lock is not None
        with self.lock, contextlib.suppress(OSError):
            while self._waiting and self._append(self._waiting[0]):
                self._waiting.popleft()

    def _append(self, line: bytes) -> bool:
        with self._file.open("ab", buffering=0) as file:
            if (written := file.write(line)) < len(line):
                file.truncate(file.tell() - written)
        return written == len(line)


def log_to(file: Path) -> None:
    """Our own events, and the warnings of libraries. The file may be rotated at any time."""
    handler = WholeLines(file)
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    for package in ("cltheory_service", "cltheory_api"):
        logging.getLogger(package).setLevel(logging.INFO)
