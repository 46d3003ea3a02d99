"""Everybody who is signed in reads. Only a thing's owner, or an admin, changes it."""

from cltheory_service.errors import Forbidden
from cltheory_service.records import Caller


def check_may_change(caller: Caller, what: str, owner: str) -> None:
    if not caller.admin and caller.user != owner:
        raise Forbidden(f"{what} belongs to {owner}; only its owner or an admin may change it")
