"""Fitting a trial's other parameters to its objective."""

from collections.abc import Mapping
from typing import Any

from cltheory_core.augmentations.gaussian_channel import NO_VIEWS
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Dataset
from cltheory_core.data.synthetic.base import SyntheticDataset
from cltheory_core.objectives.base import Objective
from cltheory_core.parameter_names import canonical_name
from cltheory_core.problems import InvalidInput, Problem
from cltheory_core.registry import built_in_part
from cltheory_core.training_options import LENGTHS, Training

_USUAL_DIMENSION = 4


def fitted_to(
    objective: Objective | None, parameters: Mapping[str, Any]
) -> tuple[Mapping[str, Any], set[str]]:
    """With the objective's own defaults, and the names that it leaves without effect."""
    if objective is None:
        return parameters, set()
    recipe, defaults = objective.batch_recipe(), objective.trial_defaults()
    if recipe.fixed and (given := [name for name in LENGTHS if parameters.get(name) is not None]):
        cause = f"{objective.name} trains on one fixed batch here, so counts no {given[0]}"
        raise InvalidInput(Problem(given[0], cause, "give steps"))
    if recipe.views:
        return {**defaults, **parameters}, set()
    idle = {name for name, value in NO_VIEWS.items() if parameters.get(name, value) != value}
    idle.add("augmentation.scales")
    kept = {name: value for name, value in parameters.items() if name not in idle}
    return {**defaults, **kept, **NO_VIEWS}, idle


def with_one_dimension(dataset: Dataset, training: Training) -> tuple[Dataset, Training]:
    """For a density, d is the data's dimension. Whichever of the two is given sets the other."""
    if "d" not in training.model_fields_set:
        if isinstance(dataset, SyntheticDataset) and "dim" not in dataset.model_fields_set:
            dataset = dataset.shaped_like((min(dataset.dim, _USUAL_DIMENSION),))
        return dataset, training.model_copy(update={"d": dataset.info.shape[0]})
    if isinstance(dataset, SyntheticDataset) and "dim" not in dataset.model_fields_set:
        try:
            return type(dataset)(**dataset.model_dump() | {"dim": training.d}), training
        except ValueError:  # `dimension_conflicts` says so.
            pass
    return dataset, training


def dimension_conflicts(config: TrialConfig) -> list[Problem]:
    objective, d, data = config.objective, config.training.d, config.dataset.info
    if not objective.d_is_data_dimension:
        fix = "make it greater than or equal to 2"
        return [Problem("d", "1 is not allowed", fix)] if d < 2 else []
    if data.is_image or data.shape == (d,):  # The objective itself refuses images.
        return []
    has = f"{config.dataset.label} has {data.shape[0]}"
    cause = f"for {objective.name} it is the data's dimension, and {has}"
    return [Problem("d", cause, f"use {data.shape[0]}, or leave it out")]


def stored_objective(parameters: Mapping[str, Any]) -> Objective | None:
    """That of a stored trial, or None if it was a plug-in's."""
    name = parameters["objective"]
    part: type[Objective] | None = built_in_part("objective", name, parameters)
    if part is None:
        return None
    return part(**{o: parameters[canonical_name("objective", name, o)] for o in part.model_fields})
