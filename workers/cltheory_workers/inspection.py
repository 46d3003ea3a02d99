"""Whether this node can stand in for the service: the same code, and the same storage.

A service of another version calls `inspect_node`, so its name and its arguments never change.
"""

from __future__ import annotations

import os
from importlib.metadata import version
from pathlib import Path

from cltheory_workers import node
from cltheory_workers.storage import StorageError


def inspect_node(numerics: int, release: str, storage: str, probe: str) -> str | None:
    """Why the node is refused, if it is. `probe` is the key of a file that the service wrote."""
    refusal = code_mismatch(numerics, release) or _storage_fault(storage, probe)
    if verdict := os.environ.get(node.VERDICT):  # For `cltheory node join` to show.
        Path(verdict).write_text(refusal or "")
    return refusal


def code_mismatch(numerics: int, release: str) -> str | None:
    from cltheory_core.config import NUMERICS_VERSION  # Imports torch.

    own = version("cltheory")
    if numerics != NUMERICS_VERSION:
        return (
            f"its cltheory {own} has numerics version {NUMERICS_VERSION} and the service's has "
            f"{numerics}, so it would give other numbers; install cltheory {release} on it"
        )
    if own != release:
        return f"it has cltheory {own}; install {release} on it, as the service has"
    return None


def _storage_fault(uri: str, probe: str) -> str | None:
    try:
        storage = node.local_storage(uri)
        storage.ping()
        # Beside the service's file, and in a folder that the service made, as checkpoints are.
        storage.save(f"{probe}.answer", storage.content(probe))
    except FileNotFoundError:
        fix = "mount the service's there, or set CLTHEORY_STORAGE on the node to where it is"
        return f"its {storage.uri} is not the service's storage; {fix}"
    except (OSError, StorageError, ValueError) as error:
        return f"it cannot use the storage: {error}"
    return None
