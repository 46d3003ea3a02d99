"""A stored sweep's spec, with an extension merged in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cltheory_core.naming import referents
from cltheory_core.problems import InvalidInput, Problem
from cltheory_core.resolution import UserData
from cltheory_service.spec.cells import Cells
from cltheory_service.spec.dialect import translate
from cltheory_service.spec.model import Extension, Spec, parse
from cltheory_service.spec.space import Space
from cltheory_service.store.records import Sweep, Trial


def extended(sweep: Sweep, stored: Sequence[Trial], document: Any, datasets: UserData) -> Any:
    """Raises `InvalidInput`. The result has yet to be checked as a spec."""
    request, spec = parse(Extension, translate(document)), parse(Spec, sweep.definition)
    merged = sweep.definition | request.model_dump(
        exclude={"parameters", "seeds"}, exclude_unset=True
    )
    if request.seeds:
        merged["seeds"] = list(dict.fromkeys(spec.seeds + request.seeds))
    if request.parameters:
        _check_can_widen(spec, request)
        wider = Cells(parse(Spec, {"parameters": request.parameters}), datasets).space
        merged["parameters"] = spec.parameters | _widened(
            Cells(spec, datasets).space, wider, stored
        )
    return merged


def _check_can_widen(spec: Spec, request: Extension) -> None:
    if spec.method != "grid":
        cause = f"would change what the draws of a {spec.method} search mean"
        raise InvalidInput(
            Problem("parameters", cause, "extend run_cap or seeds, or start a sweep")
        )
    if spec.run_cap and "run_cap" not in request.model_fields_set:
        raise InvalidInput(Problem("run_cap", "would hold back the new values", "raise it too"))
    for names in spec.together:
        if (given := request.parameters.keys() & names) and len(given) < len(names):
            cause = f"{' and '.join(names)} move together"
            raise InvalidInput(Problem("parameters", cause, "add as many values to each"))


def _widened(own: Space, wider: Space, stored: Sequence[Trial]) -> dict[str, list[Any]]:
    lists = {
        name: [row[column] for row in axis.values]
        for axis in own.axes
        for column, name in enumerate(axis.names)
    }
    paired = {name for axis in own.axes if axis.names[1:] for name in axis.names}
    for name in [*wider.ties, *(axis.key for axis in wider.axes if axis.key in own.ties)]:
        fix = "add values to the parameter that it follows"
        raise InvalidInput(Problem(f"parameters.{name}", "is a formula", fix))
    widened = {}
    for axis in wider.axes:
        old = lists.get(axis.key) or _implied(axis.key, stored)
        new = [value for (value,) in axis.values if axis.key in paired or value not in old]
        widened[axis.key] = old + new
    return widened


def _implied(name: str, stored: Sequence[Trial]) -> list[Any]:
    """The default that the sweep ran with."""
    values = {t.parameters[key] for t in stored for key in referents(name, t.parameters)}
    if len(values) > 1:
        cause = "already varies, though the spec does not list it under this name"
        raise InvalidInput(
            Problem(f"parameters.{name}", cause, "use the spec's name, or a new sweep")
        )
    return list(values)
