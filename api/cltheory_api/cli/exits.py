"""How a command ends: signals unwind it in order, and known failures print no traceback."""

import contextlib
import errno
import signal
import sys
from collections.abc import Iterator

import typer

from cltheory_api.connection import ApiError
from cltheory_core.problems import InvalidInput
from cltheory_service.errors import ServiceError, check_platform
from cltheory_service.results.labels import printable
from cltheory_workers.storage import StorageError

_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def _interrupt(number: int, _: object) -> None:
    # A second signal ends this process at once. Its children are tethered, so they follow.
    for each in _SIGNALS:
        if signal.getsignal(each) is _interrupt:
            signal.signal(each, signal.SIG_DFL)
    raise Interrupted(number)


@contextlib.contextmanager
def guarded(*, interruption_is_success: bool, needs_unix: bool = False) -> Iterator[None]:
    """Exits with 2 for bad input, 1 for any other failure, and 128 + N after signal N."""
    for each in _SIGNALS:
        if each.name != "SIGHUP" or signal.getsignal(each) is not signal.SIG_IGN:  # Respect nohup.
            signal.signal(each, _interrupt)
    try:
        if needs_unix:
            check_platform()
        yield
    except Interrupted as interruption:
        raise typer.Exit(0 if interruption_is_success else 128 + interruption.number) from None
    except (InvalidInput, ApiError) as error:
        for problem in error.problems or [error]:
            _complain(str(problem))
        raise typer.Exit(2 if error.problems else 1) from None
    except (ServiceError, StorageError, TimeoutError) as error:
        _complain(str(error))
        raise typer.Exit(1) from None
    except OSError as error:
        if error.filename is None and error.errno != errno.ENOSPC:
            raise
        _complain(f"{error.filename or 'the disk is full'}: {error.strerror}")
        raise typer.Exit(1) from None


def _complain(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
