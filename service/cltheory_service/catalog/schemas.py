"""The shape of the catalog. It is public: add to it, and never change it."""

from typing import Any

from pydantic import BaseModel


class OptionEntry(BaseModel):
    name: str
    type: str
    default: Any
    range: str | None
    meaning: str


class PartEntry(BaseModel):
    name: str
    meaning: str
    options: list[OptionEntry]
    package: str | None = None
    """The plug-in that provides it, as `name==version+src.HASH`. Null for a built-in part."""


class ObjectiveEntry(PartEntry):
    d: str
    N: str


class ClaimEntry(PartEntry):
    source: str
    conditions: str


class MetricEntry(BaseModel):
    name: str
    meaning: str
    analyser: str | None
    layer: str
    theory: str | None
    goal: str | None
    headline: bool
    range: tuple[float | None, float | None] = (None, None)
    """Its least and greatest value. Null where it has none."""
    scale_set_by: list[str] = []


class PluginFault(BaseModel):
    """A part that an installed plug-in offers, and that cannot be used."""

    name: str
    package: str
    cause: str


class Catalog(BaseModel):
    numerics_version: int
    parameters: list[OptionEntry]
    objectives: list[ObjectiveEntry]
    encoders: list[PartEntry]
    datasets: list[PartEntry]
    uploads: PartEntry
    augmentations: list[PartEntry]
    analysers: list[PartEntry]
    metrics: list[MetricEntry]
    claims: list[ClaimEntry]
    plugin_faults: list[PluginFault] = []
