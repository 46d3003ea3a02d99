"""What a check finds."""

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel

from cltheory_core.problems import InvalidInput
from cltheory_service.errors import ServiceError
from cltheory_workers.storage import StorageError


class Finding(BaseModel):
    subject: str
    state: Literal["ok", "warning", "failed"]
    text: str
    """Unless all is well, the cause and the fix."""


class Caution(Exception):
    """The service would run, though not as well as it might."""


def examine(subject: str, check: Callable[[], str]) -> Finding:
    """`check` says what it found, or raises what the service would raise."""
    try:
        return Finding(subject=subject, state="ok", text=check())
    except Caution as caution:
        return Finding(subject=subject, state="warning", text=str(caution))
    except (ServiceError, StorageError, InvalidInput, OSError) as error:
        return Finding(subject=subject, state="failed", text=str(error))


def gibibytes(size: float) -> str:
    return f"{size / (1 << 30):,.1f} GiB"
