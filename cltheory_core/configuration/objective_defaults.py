"""Fitting a trial's other parameters to its objective and its encoder."""

from collections.abc import Mapping
from typing import Any

from cltheory_core.augmentations.gaussian_channel import NO_VIEWS
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Dataset
from cltheory_core.data.synthetic.base import SyntheticDataset
from cltheory_core.encoders.base import Encoder
from cltheory_core.encoders.projector import solver
from cltheory_core.objectives.base import BatchRecipe, Objective
from cltheory_core.parameter_names import canonical_name
from cltheory_core.problems import Problem, refusal
from cltheory_core.registry import built_in_part
from cltheory_core.training_options import LENGTHS, Training

_USUAL_DIMENSION = 4


def fitted_to(
    objective: Objective | None, encoder: Encoder | None, parameters: Mapping[str, Any]
) -> tuple[Mapping[str, Any], set[str]]:
    """With their own defaults, and the names that they leave without effect."""
    recipe = objective.batch_recipe() if objective else BatchRecipe()
    table = encoder if encoder and encoder.has_free_vectors else None
    defaults = {n: v for p in (objective, encoder) if p for n, v in p.trial_defaults().items()}
    given = [name for name in (*LENGTHS, "train_size") if parameters.get(name) is not None]
    if given and (fixing := objective if recipe.fixed else table):
        cause = f"{fixing.name} trains on one fixed batch here, so has no use for {given[0]}"
        raise refusal(given[0], cause, "give N and steps")
    if recipe.views and not table:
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


def pairing_conflicts(config: TrialConfig) -> list[Problem]:
    objective, label, paired = config.objective, config.dataset.label, config.dataset.info.widths
    if paired and not objective.two_towers:
        cause = f"{label} is paired data, and {objective.name} has one tower"
        return [Problem("objective", cause, "use clip or siglip")]
    if objective.two_towers and not paired:
        cause = f"{objective.name} needs paired data, and {label} has one side"
        return [Problem("dataset", cause, "use paired_gaussian, or an .npz with x2_train")]
    if paired and (method := solver(config.encoder, config.training)):
        return [Problem("encoder", f"{method} is solved for one tower", "train both towers")]
    if config.encoder.has_free_vectors and not (paired or objective.batch_recipe().views):
        cause = f"{config.encoder.name} reads no input, and {objective.name} does here"
        return [Problem("encoder", cause, "use an objective on views, or another encoder")]
    return []


def stored_objective(parameters: Mapping[str, Any]) -> Objective | None:
    """That of a stored trial, or None if it was a plug-in's."""
    name = parameters["objective"]
    part: type[Objective] | None = built_in_part("objective", name, parameters)
    if part is None:
        return None
    return part(**{o: parameters[canonical_name("objective", name, o)] for o in part.model_fields})
