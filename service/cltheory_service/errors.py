"""Failures that a user can act on. Bad input is the core's `InvalidInput`."""

import sys


class ServiceError(Exception):
    """The message is complete, and fit to show."""


class NotFound(ServiceError):
    pass


class Conflict(ServiceError):
    pass


class TooLarge(ServiceError):
    pass


class Unavailable(ServiceError):
    pass


class Forbidden(ServiceError):
    pass


class DiskFull(ServiceError):
    pass


class Superseded(Exception):
    """A driver tried to write after another had taken over its sweep."""


def check_platform() -> None:
    """Before anything that trains or keeps state."""
    if sys.platform == "win32":
        raise Unavailable(
            "cltheory cannot train or serve on native Windows; use WSL 2, or set CLTHEORY_URL and "
            "use the client commands, which work here, as does `cltheory fit`"
        )
