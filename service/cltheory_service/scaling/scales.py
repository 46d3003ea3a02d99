"""Where a metric's scale moves with a parameter, so that it cannot choose a best value of it."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from cltheory_core.metrics import Metric
from cltheory_core.parameter_names import PART_PARAMETERS, canonical_name
from cltheory_core.problems import refusal
from cltheory_service.results.quantity import quantity

_HOW = {"best_over": "set best_by to"}


def check_one_scale(
    field: str, metric: str, varying: Collection[str], trials: Iterable[Mapping[str, Any]]
) -> None:
    """Raises `InvalidInput` if any of the varying parameters sets the metric's scale."""
    setting = scale_setters(metric, trials)
    if clashing := " and ".join(name for name in varying if name in setting):
        cause = f"{metric} is on different scales across {clashing}, so cannot compare its values"
        raise refusal(
            field, cause, f"{_HOW.get(field, 'use')} a metric on one scale, such as knn_accuracy"
        )


def scale_setters(metric: str, trials: Iterable[Mapping[str, Any]]) -> set[str]:
    kinds = {(p.get("objective"), *p): p for p in trials}.values()
    return {name for parameters in kinds for name in setting_the_scale(metric, parameters)}


def setting_the_scale(name: str, parameters: Mapping[str, Any]) -> set[str]:
    """Nothing is known of an imported trial, which has no parts."""
    if not all(isinstance(parameters.get(kind), str) for kind in PART_PARAMETERS):
        return set()
    return {n for one in quantity(name).metrics for n in _setting(one.definition, parameters)}


def _setting(metric: Metric, parameters: Mapping[str, Any]) -> set[str]:
    from cltheory_core.objectives.base import Objective
    from cltheory_core.registry import parts

    setting = {*metric.scale_set_by}
    for kind in setting & {"dataset", "augmentation"}:
        owners = (kind, *parameters[kind].split("+"))
        setting |= {key for key in parameters if key.partition(".")[0] in owners}
    if "augmentation" in setting:
        setting |= {"augmentation_strength", "anchor"}
    known: Mapping[str, type[Objective]] = parts(Objective)
    if (objective := known.get(parameters["objective"])) and metric.name in objective.loss_terms:
        setting |= {
            canonical_name("objective", objective.name, o) for o in objective.sets_loss_scale
        }
        setting |= {"N"} if objective.couples_samples else set()
    return setting
