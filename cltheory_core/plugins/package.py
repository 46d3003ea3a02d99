"""Which code a plug-in's part is. Reading this imports no torch."""

from __future__ import annotations

import hashlib
import json
import sys
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Self

PACKAGE = "package"
"""The option that each part of a plug-in gains. Being an option, it is stored with every trial, is
sent to every worker, separates series and decides reuse, with no further word from any of those."""


@dataclass(frozen=True)
class Package:
    """An installed distribution."""

    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"

    @classmethod
    def of(cls, entry: EntryPoint) -> Self:
        assert entry.dist is not None
        return cls(entry.dist.name, entry.dist.version)

    def as_loaded(self, entry: EntryPoint) -> Package:
        """An editable install's code changes under one version, so that gains its source's hash.

        Without it, a sweep after an edit would copy the results of the code before.
        """
        origin = json.loads((entry.dist and entry.dist.read_text("direct_url.json")) or "{}")
        if not origin.get("dir_info", {}).get("editable"):
            return self
        top, digest = sys.modules[entry.module.partition(".")[0]], hashlib.sha256()
        folders = [Path(folder) for folder in getattr(top, "__path__", ())]
        files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
        for file in files if folders else [Path(str(top.__file__))]:
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        separator = "." if "+" in self.version else "+"
        return Package(self.name, f"{self.version}{separator}src.{digest.hexdigest()[:12]}")


@dataclass(frozen=True)
class Fault:
    """Why a part that a package offers cannot be used."""

    part: str
    package: Package
    cause: str
