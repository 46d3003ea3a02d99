"""Every part, option and metric, from the registry."""

import math
from collections.abc import Mapping
from typing import Any

from cltheory_core.analysers.base import Analyser
from cltheory_core.augmentations.base import Augmentation
from cltheory_core.config import NUMERICS_VERSION
from cltheory_core.configuration.analysers import all_metrics
from cltheory_core.data.base import Dataset
from cltheory_core.data.user import UserDataset
from cltheory_core.encoders.base import Encoder
from cltheory_core.objectives.base import Objective
from cltheory_core.parameter_names import canonical_name
from cltheory_core.part import Options, Part
from cltheory_core.plugins.rules import metrics_of
from cltheory_core.registry import parts, plugin_faults
from cltheory_core.training import convergence
from cltheory_core.training_options import Training
from cltheory_service.catalog.schemas import (
    Catalog,
    ClaimEntry,
    MetricEntry,
    ObjectiveEntry,
    OptionEntry,
    PartEntry,
    PluginFault,
)
from cltheory_service.claims.base import registered_claims

_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}


def catalog() -> Catalog:
    claims = registered_claims()
    registered: Mapping[str, type[Part]] = parts(Part)
    measured = {metric.name for part in registered.values() for metric in metrics_of(part)}
    measured |= {metric.name for metric in convergence.METRICS}
    objectives: Mapping[str, type[Objective]] = parts(Objective)
    return Catalog(
        numerics_version=NUMERICS_VERSION,
        parameters=options_of(Training),
        objectives=[
            ObjectiveEntry(**dict(_entry(o)), d=o.meaning_of_d, N=o.meaning_of_n)
            for o in objectives.values()
        ],
        encoders=_entries(Encoder),
        datasets=_entries(Dataset),
        uploads=_entry(UserDataset),
        augmentations=_entries(Augmentation),
        analysers=_entries(Analyser),
        metrics=[
            MetricEntry(
                name=metric.name,
                meaning=metric.meaning,
                analyser=analyser,
                layer=metric.layer,
                theory=metric.law.statement if metric.law else None,
                goal=metric.goal,
                headline=metric.headline,
                range=(_finite(metric.range[0]), _finite(metric.range[1])),
                scale_set_by=[*metric.scale_set_by],
            )
            for metric, analyser in all_metrics().values()
            if metric.name in measured  # The rest are those of plug-ins that have gone.
        ],
        claims=[
            ClaimEntry(**dict(_entry(claim)), source=claim.source, conditions=claim.conditions)
            for claim in claims.values()
        ],
        plugin_faults=[
            PluginFault(name=fault.part, package=str(fault.package), cause=fault.cause)
            for fault in plugin_faults()
        ],
    )


def _finite(bound: float) -> float | None:
    return bound if math.isfinite(bound) else None


def _entries(base: Any) -> list[PartEntry]:
    registered: Mapping[str, type[Part]] = parts(base)
    return [_entry(part) for part in registered.values()]


def _entry(part: type[Part]) -> PartEntry:
    options = options_of(part)
    if part.kind != "analyser":  # An analyser's options stand under its name in a spec.
        for option in options:
            option.name = canonical_name(part.kind, part.name, option.name)
    package = str(part.provider) if part.provider else None
    return PartEntry(name=part.name, meaning=part.meaning(), options=options, package=package)


def options_of(model: type[Options]) -> list[OptionEntry]:
    properties = model.model_json_schema()["properties"]
    # An option that may be null is described by its other alternative.
    schemas = {name: s | s.get("anyOf", [{}])[0] for name, s in properties.items()}
    return [
        OptionEntry(
            name=name,
            type=schema["type"],
            default=schema["default"],
            range=_range(schema),
            meaning=" ".join(schema.get("description", "").split()),
        )
        for name, schema in schemas.items()
    ]


def _range(schema: dict[str, Any]) -> str | None:
    bounds = [f"{sign} {schema[key]}" for key, sign in _BOUNDS.items() if key in schema]
    return " or ".join(map(str, schema.get("enum", []))) or ", ".join(bounds) or None
