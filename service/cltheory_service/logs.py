"""The service's log: a JSON object on each line. Drivers append to the same file."""

from __future__ import annotations

import json
import logging
import logging.handlers
import re
from datetime import UTC, datetime
from pathlib import Path

_FIELDS = ("sweep_id", "trial_id", "user", "attempt", "step", "error")
"""What a call may add through `extra`."""
_TOKEN = re.compile(r"clt_[\w-]{20,}")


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


def log_to(file: Path) -> None:
    """Our own events, and the warnings of libraries. The file may be rotated at any time."""
    handler = logging.handlers.WatchedFileHandler(file, encoding="utf-8")
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.raiseExceptions = False  # A full disk must not fill the terminal too.
    for package in ("cltheory_service", "cltheory_api"):
        logging.getLogger(package).setLevel(logging.INFO)
