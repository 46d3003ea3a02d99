"""Names by which a person can recognise a sweep or a trial."""

from collections.abc import Iterable, Mapping
from typing import Any

from cltheory_core.naming import PART_PARAMETERS


def describe(parameters: Mapping[str, Any], names: Iterable[str]) -> str:
    """For example `mlp d=8 N=32`: those of `names` that this trial has."""
    return " ".join(
        str(parameters[name]) if name in PART_PARAMETERS else f"{name}={parameters[name]}"
        for name in names
        if name in parameters
    )


def trial_name(parameters: Mapping[str, Any], seed: int, varying: Iterable[str]) -> str:
    return f"{describe(parameters, varying)} seed={seed}".strip()


def sweep_title(name: str, sweep_id: str) -> str:
    """Names repeat, so the id goes with it."""
    return f"{name} ({sweep_id})"
