"""Failures that a user can act on. Bad input is the core's `InvalidInput`."""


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
