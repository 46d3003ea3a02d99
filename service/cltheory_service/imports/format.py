"""What a bundle holds. Every later release must open these records, so they only ever gain fields.

A bundle is a zip of a manifest with each other file's hash, the sweep, a line for each trial, the
report, and perhaps weights. A change to stored trials raises `FORMAT`, and mends older bundles.
"""

import json
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator

from cltheory_core.charts import Chart
from cltheory_core.metrics import BLOCKS, Layer
from cltheory_core.notes import Note
from cltheory_core.plugins.stored_metrics import Trace
from cltheory_service.cluster.resources import Resources
from cltheory_service.imports.options import LARGEST
from cltheory_service.records import PartClaims, Settlement, Withdrawn

FORMAT = 3
MANIFEST, SWEEP, TRIALS, REPORT = "manifest.json", "sweep.json", "trials.jsonl", "report.html"

Count: TypeAlias = Annotated[int, Field(ge=0, lt=1 << 31)]
Number: TypeAlias = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^\P{Cc}+$")]
Text: TypeAlias = Annotated[str, Field(max_length=10_000)]
Scalar: TypeAlias = bool | Annotated[int, Field(gt=-1 << 63, lt=1 << 63)] | Number | Text | None


def weights_name(place: int) -> str:
    """Of the trial on this line, counting from 0."""
    return f"weights/{place}.safetensors"


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", from_attributes=True, allow_inf_nan=False)


class Manifest(BaseModel):
    format: int
    cltheory: Name
    """The version that wrote it."""
    files: dict[str, str]
    """Each one's SHA-256."""


class Columns(_Record):
    metrics: list[Name]
    numbers: list[Name]
    labels: list[Name]


class BundledSweep(_Record):
    name: Name
    state: Literal["finished", "cancelled"]
    spec: dict[str, Any]
    extensions: list[dict[str, Any]]
    definition: dict[str, Any]
    resources: Resources
    warnings: list[Text]
    varying: list[Name]
    settlement: Settlement | None
    plugins: dict[Name, Trace] = Field({}, max_length=100)
    """What reading the results of its plug-ins' parts needs."""
    claims: list[PartClaims] = Field([], max_length=100)
    """Those that these parts state."""

    @property
    def is_table(self) -> bool:
        return "columns" in self.definition

    @model_validator(mode="after")
    def _check(self) -> Self:
        json.dumps(self.model_dump(exclude={"plugins"}), allow_nan=False)
        if self.settlement and self.settlement.state == "running":
            raise ValueError("it is still being settled")
        if self.is_table:
            Columns.model_validate(self.definition["columns"])
        return self


class Provenance(_Record):
    """Without the names of machines."""

    model_config = ConfigDict(extra="ignore")

    versions: dict[Name, Text]
    numerics_version: Count
    device: Text
    device_name: Text


class HeldOutNoise(_Record):
    samples: Count
    shifts: list[Number] = Field(max_length=10 * BLOCKS)


class Value(_Record):
    metric: Name
    step: Count
    layer: Layer
    value: Number
    held_out: HeldOutNoise | None = None


class BundledTrial(_Record):
    state: Literal["finished", "diverged", "stopped", "failed", "cancelled"]
    seed: Count
    parameters: dict[Name, Scalar] = Field(max_length=1000)
    analysers: dict[Name, dict[Name, Scalar | list[Scalar]]]
    fingerprint: Name
    configuration: Text
    numerics_version: Count
    data_hash: Text
    uses_upload: bool
    steps: Count
    step: Count
    cautions: list[Text] = []
    notes: list[Note] = []
    withdrawn: list[Withdrawn] = []
    incomplete: list[Name] = []
    reused_from: Name | None = None
    seconds: Annotated[Number, Field(ge=0)] = 0
    error: Text | None = None
    provenance: Provenance | None = None
    measurements: list[Value] = []
    charts: dict[Name, list[Chart]] = {}
    """By analyser."""
