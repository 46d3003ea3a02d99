"""From a flat mapping of parameters, as a spec writes them, to a `TrialConfig`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from pydantic import ValidationError

from cltheory_core.augmentations.base import Augmentation
from cltheory_core.config import TrialConfig
from cltheory_core.configuration.objective_defaults import (
    dimension_conflicts,
    fitted_to,
    pairing_conflicts,
    with_one_dimension,
)
from cltheory_core.data.base import Dataset
from cltheory_core.data.user import Content, LazyArrays, UserDataset, dataset_named
from cltheory_core.encoders.base import Encoder
from cltheory_core.encoders.projector import feature_count, solver
from cltheory_core.objectives.base import Objective
from cltheory_core.parameter_names import ALIASES, PART_PARAMETERS, own_names, spellings
from cltheory_core.part import Options, Part, PartT
from cltheory_core.plugins.given import with_names
from cltheory_core.problems import CATALOG, InvalidInput, Problem, refusal, rejected_value, suggest
from cltheory_core.registry import absent_plugin, absent_plugins, parts, using
from cltheory_core.training.solving import solver_conflicts
from cltheory_core.training_options import LENGTHS, MOST_STEPS, Training

UserData: TypeAlias = Mapping[str, Content | LazyArrays]
OptionsT = TypeVar("OptionsT", bound=Options)


def configure(
    parameters: Mapping[str, Any], *, seed: int = 0, datasets: UserData | None = None
) -> TrialConfig:
    """Validate one trial's parameters, and return its configuration for `train`.

    Args:
        parameters: One value for each parameter, named as in a spec. Those that are left out take
            their defaults. A class of your own may stand in place of a part's name.
        seed: The seed of the initial weights, the batches and the augmentations.
        datasets: Your own data sets by name, each the result of `load_dataset`.

    Returns:
        The configuration, which has `parameters` (with defaults), `seed` and `fingerprint`.

    Raises:
        InvalidInput: If a parameter is unknown or unused, a value is invalid, or the chosen parts
            cannot be used together.

    Example:
        >>> from cltheory import configure
        >>> config = configure({"encoder": "linear", "d": 8}, seed=1)
        >>> config.parameters["objective"], config.parameters["d"], config.seed
        ('infonce', 8, 1)
    """
    if any(isinstance(value, type) for value in parameters.values()):
        named = with_names(parameters, classes := list[type]())
        with using(classes):
            return configure(named, seed=seed, datasets=datasets)
    datasets, parameters = datasets or {}, own_names(parameters.items())
    problems = absent_plugins(parameters) or unknown_parameters(parameters, datasets)
    if not problems:
        config, used = resolve(parameters, datasets, seed)
        problems = conflicts(config) + [
            Problem(name, "is not used by this trial's parts", "remove it")
            for name in parameters
            if name not in used
        ]
        if not problems:
            return config
    raise InvalidInput(*problems)


def parameter_types(user_datasets: Iterable[str] = ()) -> dict[str, Any]:
    """Every spelling of every parameter of any trial, with its type."""
    owners: list[tuple[str, type[Part]]] = [*parts(Part).items()]
    owners += [(label, UserDataset) for label in user_datasets]
    return {
        **dict.fromkeys(PART_PARAMETERS, str),
        **{name: field.annotation for name, field in Training.model_fields.items()},
        **{
            name: field.annotation
            for label, part in owners
            if part.kind in PART_PARAMETERS
            for option, field in part.model_fields.items()
            for name in spellings(part.kind, label, option)
        },
    }


def unknown_parameters(names: Iterable[str], user_datasets: Iterable[str]) -> list[Problem]:
    known = parameter_types(user_datasets)
    return [
        absent_plugin(name, name.partition(".")[0])
        or Problem(name, "unknown", suggest(name, [*known, *ALIASES], CATALOG))
        for name in names
        if name not in known
    ]


def resolve(
    parameters: Mapping[str, Any], datasets: UserData, seed: int = 0
) -> tuple[TrialConfig, set[str]]:
    """The parts and their options, and the names that they used. `conflicts` is a separate step."""
    given = parameters
    parameters, idle = fitted_to(_named(Objective, given), _named(Encoder, given), given)
    reader = _Reader(parameters)
    dataset = reader.dataset(datasets)
    if dataset.info.widths and "objective" not in given:  # It has defaults of its own.
        return resolve({**given, "objective": dataset.default_objective}, datasets, seed)
    training = reader.options(Training, lambda option: [option])
    if training.greyscale and not reader.problems:  # The default augmentation depends on it.
        dataset = dataset.in_grey()
    stages = reader.choice("augmentation", dataset.default_augmentation).split("+")
    augmentations: list[Augmentation] = [reader.part(Augmentation, stage) for stage in stages]
    encoder: Encoder = reader.part(Encoder, reader.choice("encoder", dataset.default_encoder))
    objective: Objective = reader.part(
        Objective, reader.choice("objective", dataset.default_objective)
    )
    if reader.problems:
        raise InvalidInput(*reader.problems)
    if training.unseen_classes:
        dataset = dataset.withholding(training.unseen_classes)
    if objective.d_is_data_dimension:
        dataset, training = with_one_dimension(dataset, training)
    if solver(encoder, training):
        training = training.model_copy(update={"steps": 0, **dict.fromkeys(LENGTHS)})
    if training.epochs or training.samples:
        training = training.model_copy(update={"steps": _steps_of_length(training, dataset)})
    config = TrialConfig(dataset, (*augmentations,), encoder.pinned(), objective, training, seed)
    return config, reader.used - idle


def _named(base: Any, parameters: Mapping[str, Any]) -> Any:
    """The part of this kind, if the parameters name one. Its faults are found with the rest."""
    named = base.kind in parameters
    return _Reader(parameters).part(base, str(parameters[base.kind])) if named else None


def architecture(parameters: Mapping[str, Any]) -> tuple[Encoder, Training]:
    """What shapes a stored trial's network. It needs neither the data nor the objective."""
    if absent := [problem for problem in absent_plugins(parameters) if problem.field == "encoder"]:
        raise InvalidInput(*absent)
    reader = _Reader(parameters)
    encoder: Encoder = reader.part(Encoder, reader.choice("encoder", ""))
    training = reader.options(Training, lambda option: [option])
    if reader.problems:
        raise InvalidInput(*reader.problems)
    return encoder.pinned(), training


def _steps_of_length(training: Training, dataset: Dataset) -> int:
    """A stored trial has `steps` too, so that may be given as well if it agrees."""
    name, length = ("epochs", training.epochs) if training.epochs else ("samples", training.samples)
    if training.epochs and training.samples:
        raise refusal("samples", "is a length, and so is epochs", "give only one of the two")
    if (size := (dataset.info.train_size or training.train_size) if training.epochs else 1) is None:
        cause = f"{dataset.label} never repeats a sample, so has no epochs"
        raise refusal("epochs", cause, "give steps or samples, or fix a sample with train_size")
    batches = (
        size // training.N if training.epochs and training.whole_batches else size / training.N
    )
    steps = max(1, round((length or 0) * batches))
    if "steps" in training.model_fields_set and training.steps != steps:
        cause = f"{length:,.10g} are {steps:,} steps here, and steps is {training.steps:,}"
        raise refusal(name, cause, "give only one of the two")
    if steps > MOST_STEPS:
        raise refusal(name, f"that is over {MOST_STEPS:,} steps", "give fewer")
    return steps


def conflicts(config: TrialConfig) -> list[Problem]:
    """Why these parts cannot go together."""
    if problems := pairing_conflicts(config) or dimension_conflicts(config):
        return problems
    problems = config.objective.conflicts(config.training.N, config.training.d)
    data, label = config.dataset.info, config.dataset.label
    problems += config.objective.network_conflicts(config.encoder, config.training, data)
    problems += config.encoder.conflicts(config.training, data)
    consumers: list[Objective | Encoder | Augmentation] = [config.objective, config.encoder]
    for part in (*consumers, *config.augmentations):
        if needed := part.needs(data):
            default = getattr(config.dataset, f"default_{part.kind}")
            samples = "samples" if data.classes else "unlabelled samples"
            if data.unlabelled:
                samples = f"{data.unlabelled:,} unlabelled samples"
            cause = f"{part.name} needs {needed}, and {label} has {samples} of shape {data.shape}"
            problems.append(Problem(part.kind, cause, f"use {default}, or a data set of {needed}"))
    if config.training.projector == "none" and not problems:
        d, encoder = config.training.d, config.encoder
        if d != (width := feature_count(encoder, data.shape, d)):
            cause = f"with no projector, the embedding is the {width} features of {encoder.name}"
            problems.append(Problem("d", cause, f"use d: {width}, or a projector"))
    problems += [problem for stage in config.augmentations for problem in stage.conflicts(data)]
    if not problems:
        problems += solver_conflicts(config)
    stages = [stage.name for stage in config.augmentations]
    if len(set(stages)) < len(stages):
        problems.append(Problem("augmentation", "names a stage twice", "use each one once"))
    if data.train_size and config.training.train_size:
        cause = f"is for synthetic data, and {label} has its own {data.train_size} training samples"
        problems.append(Problem("train_size", cause, "remove it"))
    elif (size := data.train_size or config.training.train_size) and size < config.training.N:
        cause = f"{config.training.N} is more than the {size} training samples of {label}"
        larger = "" if data.train_size else ", or raise train_size"
        problems.append(Problem("N", cause, f"use at most {size}{larger}"))
    return problems


class _Reader:
    """Reads parts out of parameters. After a fault it goes on with defaults, to find the rest."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._parameters = parameters
        self.used: set[str] = set()
        self.problems: list[Problem] = []

    def choice(self, kind: str, default: str) -> str:
        self.used.add(kind)
        return str(self._parameters.get(kind, default))

    def dataset(self, datasets: UserData) -> Dataset:
        label = self.choice("dataset", "gaussian")
        if label not in datasets:
            built_in: Dataset = self.part(Dataset, label, also_known=datasets)
            if (option := built_in.made_from) and not self.problems:
                original = dataset_named(getattr(built_in, option), datasets, f"dataset.{option}")
                return built_in.matching(original)
            return built_in
        dataset = self.options(UserDataset, lambda option: spellings("dataset", label, option))
        return dataset.holding(label, datasets[label])

    def part(self, base: type[PartT] | Any, name: str, also_known: Iterable[str] = ()) -> PartT:
        known: Mapping[str, type[PartT]] = parts(base)
        part = known.get(name.strip().lower())
        absent = absent_plugin(base.kind, name.strip().lower())
        if part is None or absent:
            fix = suggest(name, [*known, *also_known], CATALOG)
            if base is Dataset:
                fix += " (your own data must be uploaded first)"
            self.problems.append(absent or Problem(base.kind, f"{name!r} is unknown", fix))
            return next(one for one in known.values() if not one.provider)()
        return self.options(part, lambda option: spellings(part.kind, part.name, option))

    def options(self, model: type[OptionsT], names: Callable[[str], list[str]]) -> OptionsT:
        written = {
            option: given[0]
            for option in model.model_fields
            if (given := [name for name in names(option) if name in self._parameters])
        }
        try:
            chosen = model(**{option: self._parameters[name] for option, name in written.items()})
        except ValidationError as error:
            for fault in error.errors():  # One about several options has no place of its own.
                field = written.get(str(fault["loc"][0])) if fault["loc"] else None
                self.problems.append(rejected_value(field or ", ".join(written.values()), fault))
            return model()
        defaults = {option: model.implied(option) for option in chosen.idle()}
        dropped = {o: value for o, value in defaults.items() if getattr(chosen, o) != value}
        self.used.update(name for option, name in written.items() if option not in dropped)
        return chosen.model_copy(update=dropped) if dropped else chosen
