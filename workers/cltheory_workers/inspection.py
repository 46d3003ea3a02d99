"""Whether this node can stand in for the service: the same code, and the same storage.

A service of another version calls `inspect_node`, so its name and its arguments never change.
"""

import os
from importlib.metadata import version
from pathlib import Path

from cltheory_workers import node
from cltheory_workers.cards import check_cards
from cltheory_workers.storage import StorageError


def inspect_node(numerics: int, release: str, gpus: float, storage: str, probe: str) -> str | None:
    """Why the node is refused, if it is. `probe` is the key of a file that the service wrote."""
    fault = _code_fault(numerics, release) or _gpu_fault(gpus) or _storage_fault(storage, probe)
    return _announced(fault)


def inspect_storage(storage: str, probe: str) -> str | None:
    """The part that can change while a node is up. It is quick, since it imports no torch."""
    return _announced(_storage_fault(storage, probe))


def _announced(refusal: str | None) -> str | None:
    if verdict := os.environ.get(node.VERDICT):  # For `cltheory node join` to show.
        Path(verdict).write_text(refusal or "")
    return refusal


def _code_fault(numerics: int, release: str) -> str | None:
    from cltheory_core.config import NUMERICS_VERSION

    own = version("cltheory")
    if numerics != NUMERICS_VERSION:
        return (
            f"its cltheory {own} has numerics version {NUMERICS_VERSION} and the service's has "
            f"{numerics}, so it would give other numbers; install cltheory {release} on it"
        )
    if own != release:
        return f"it has cltheory {own}; install {release} on it, as the service has"
    return None


def _gpu_fault(gpus: float) -> str | None:
    return next(iter(check_cards(int(gpus)).faults), None)


def _storage_fault(uri: str, probe: str) -> str | None:
    fix = "mount the service's there, or set CLTHEORY_STORAGE on the node to where it is"
    try:
        storage = node.local_storage(uri)
        storage.ping()
        # Beside the service's file, and in a folder that the service made, as checkpoints are.
        storage.save(f"{probe}.answer", storage.content(probe))
    except FileNotFoundError:
        return f"{storage.uri} is not the service's storage; {fix}"
    except (OSError, StorageError, ValueError) as error:
        return f"{error}; " + (fix if uri.startswith("/") else "check its AWS_ variables")
    return node.storage_fault(uri)
