"""Everybody who is signed in reads. Only a thing's owner, or an admin, changes it."""

from cltheory_service.errors import Forbidden
from cltheory_service.records import Caller


def may_change(caller: Caller, owner: str) -> bool:
    return caller.admin or caller.user == owner


def check_may_change(caller: Caller, what: str, owner: str) -> None:
    if not may_change(caller, owner):
        raise Forbidden(f"{what} belongs to {owner}; only its owner or an admin may change it")
