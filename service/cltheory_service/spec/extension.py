"""A stored sweep's spec, with an extension merged in."""

from collections.abc import Iterable, Sequence
from typing import Any

from cltheory_core.configuration.resolve import UserData
from cltheory_core.parameter_names import referents
from cltheory_core.problems import refusal
from cltheory_service.records import Plan, Sweep, Trial
from cltheory_service.spec.cells import Cells
from cltheory_service.spec.expansion import most_configurations
from cltheory_service.spec.model import Extension, Spec, parse
from cltheory_service.spec.space import Space
from cltheory_service.spec.wandb import translate


def extended(sweep: Sweep, stored: Sequence[Trial], document: Any, datasets: UserData) -> Any:
    """Raises `InvalidInput`. The result has yet to be checked as a spec."""
    request, spec = parse(Extension, translate(document)), parse(Spec, sweep.definition)
    merged = sweep.definition | request.model_dump(
        exclude={"parameters", "seeds"}, exclude_unset=True
    )
    if "run_cap" in request.model_fields_set and _cap(merged) < _cap(sweep.definition):
        raise refusal("run_cap", "cannot be lowered", "cancel the sweep to end it")
    if request.seeds:
        merged["seeds"] = list(dict.fromkeys(spec.seeds + request.seeds))
    if request.parameters:
        _check_can_widen(spec, request)
        wider = Cells(parse(Spec, {"parameters": request.parameters}), datasets).space
        merged["parameters"] = spec.parameters | _widened(
            Cells(spec, datasets).space, wider, stored
        )
    return merged


def additions(sweep: Sweep, stored: Sequence[Trial], plan: Plan) -> Plan:
    """Of what the extended spec would add, that which was asked for. What was ended stays so."""
    stopped = {trial.configuration for trial in stored if trial.state == "stopped"}
    trials = [trial for trial in plan.trials if trial.configuration not in stopped]
    cap = _cap(plan.definition)
    if (needed := len({trial.configuration for trial in (*stored, *trials)})) > cap:
        cause = "would leave out configurations that the sweep already has"
        raise refusal(
            "run_cap", cause, f"make it large enough for the whole grid ({needed} or more)"
        )
    raised = cap - _cap(sweep.definition) if plan.unproposed else 0
    warnings = [*plan.warnings]
    validated = {
        name
        for trial in trials
        for name, options in trial.analysers.items()
        if options["validation"]
    }
    if lacking := {
        name
        for trial in stored
        for name, options in trial.analysers.items()
        if name in validated and not options["validation"]
    }:
        flags = " ".join(f"--set {name}.validation=true" for name in sorted(lacking))
        warnings.append(
            "the earlier trials have no validation values, so take no part in choosing a best "
            f"value; once it has ended, run: cltheory analyse {sweep.id} {flags}"
        )
    unproposed = min(plan.unproposed, sweep.unproposed + raised)
    return plan.model_copy(
        update={"trials": trials, "unproposed": unproposed, "warnings": warnings}
    )


def _cap(definition: Any) -> int:
    return most_configurations(parse(Spec, definition))


def _check_can_widen(spec: Spec, request: Extension) -> None:
    if spec.method != "grid":
        cause = f"would change what the draws of a {spec.method} search mean"
        raise refusal("parameters", cause, "extend run_cap or seeds, or start a sweep")
    if spec.run_cap and "run_cap" not in request.model_fields_set:
        raise refusal("run_cap", "would hold back the new values", "raise it too")
    for names in spec.together:
        if (given := request.parameters.keys() & names) and len(given) < len(names):
            cause = f"{' and '.join(names)} move together"
            raise refusal("parameters", cause, "add as many values to each")


def _widened(own: Space, wider: Space, stored: Sequence[Trial]) -> dict[str, list[Any]]:
    lists = {
        name: [row[column] for row in axis.values]
        for axis in own.axes
        for column, name in enumerate(axis.names)
    }
    paired = {name for axis in own.axes if axis.names[1:] for name in axis.names}
    for name in [*wider.ties, *(axis.key for axis in wider.axes if axis.key in own.ties)]:
        fix = "add values to the parameter that it follows"
        raise refusal(f"parameters.{name}", "is a formula", fix)
    widened = {}
    for axis in wider.axes:
        old = lists.get(axis.key) or _implied(axis.key, lists.keys(), stored)
        new = [value for (value,) in axis.values if axis.key in paired or value not in old]
        widened[axis.key] = old + new
    return widened


def _implied(name: str, listed: Iterable[str], stored: Sequence[Trial]) -> list[Any]:
    """The default that the sweep ran with, for a parameter that its spec does not list."""
    held = [(key, t.parameters) for t in stored for key in referents(name, t.parameters)]
    for other in listed:
        if any(key in referents(other, parameters) for key, parameters in held):
            raise refusal(f"parameters.{name}", f"the sweep has it as {other}", "use that name")
    if len(values := {parameters[key] for key, parameters in held}) > 1:
        cause = "already varies, though the spec does not list it"
        raise refusal(f"parameters.{name}", cause, "start a new sweep")
    return list(values)
