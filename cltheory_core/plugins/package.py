"""Which code a plug-in's part is. Reading this imports no torch."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from cltheory_core.problems import refusal

PACKAGE = "package"
"""The option that each part of a plug-in gains. Being an option, it is stored with every trial, is
sent to every worker, separates series and decides reuse, with no further word from any of those."""


@dataclass(frozen=True)
class Package:
    """An installed distribution, or a file or class that stands for one."""

    name: str
    version: str
    roots: tuple[Path, ...] = ()
    """Its modules and packages on disk, once it is loaded."""

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"

    @classmethod
    def of(cls, entry: EntryPoint) -> Self:
        assert entry.dist is not None
        return cls(entry.dist.name, entry.dist.version)

    @classmethod
    def unpackaged(cls, name: str, digest: str | None = None) -> Self:
        """A lone file or class, which has no version but its hash."""
        return cls(name, f"0+src.{digest}" if digest else "0")

    def as_loaded(self, entry: EntryPoint) -> Package:
        assert entry.dist is not None
        installed = [file for file in entry.dist.files or () if file.suffix == ".py"]
        modules = {entry.module.partition(".")[0], *(Path(f.parts[0]).stem for f in installed)}
        modules.update((entry.dist.read_text("top_level.txt") or "").split())
        specs = (
            find_spec(name)
            for name in sorted(modules)
            if name[:1].isalpha() or name in entry.module
        )
        roots = tuple(
            Path(root)
            for spec in specs
            if spec
            for root in spec.submodule_search_locations or [str(spec.origin)]
        )
        return self.with_source(roots)

    def with_source(self, roots: tuple[Path, ...]) -> Package:
        """Code can change under one version, so the version gains the hash of its source."""
        separator = "." if "+" in self.version else "+"
        return Package(self.name, f"{self.version}{separator}src.{_digest(roots)}", roots)

    def is_named_by(self, asked: str) -> bool:
        """With the hash of its source, or by its version alone."""
        return asked in (str(self), str(self).rpartition("src.")[0][:-1])

    def check_unchanged(self) -> None:
        """Raises `InvalidInput` if the source on disk is no longer that which was loaded."""
        if self.roots and not self.version.endswith(_digest(self.roots)):
            cause = f"the source of {self} has changed since it was loaded"
            raise refusal("plug-in", cause, "restart the service and every node")


def _digest(roots: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for root in roots:
        for file in [root] if root.is_file() else sorted(root.rglob("*.py")):
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:12]


@dataclass(frozen=True)
class Fault:
    """Why a part that a package offers cannot be used."""

    part: str
    package: Package
    cause: str
