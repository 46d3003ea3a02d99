"""The shape of a spec. The meaning of its parameters is the core's business."""

import unicodedata
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from cltheory_core.analysers.base import Analyser, Step
from cltheory_core.configuration.resolve import OptionsT, parameter_types
from cltheory_core.metrics import Goal
from cltheory_core.parameter_names import ALIASES
from cltheory_core.part import Options
from cltheory_core.problems import InvalidInput, Problem, rejected_value, suggest
from cltheory_core.registry import parts
from cltheory_service.spec.ties import groups

MAX_TRIALS, MOST_CLAIMS = 100_000, 100
_SECTIONS = ("resources", "metric", "early_terminate")
_SEED = TypeAdapter[int](Annotated[int, Field(ge=0, lt=1 << 31)])


def _axis(written: Any) -> list[Any]:
    """A parameter's values, from a value, a list, `{value: ...}` or `{values: [...]}`."""
    if isinstance(written, dict):
        if written.keys() == {"value"}:
            return [written["value"]]
        if written.keys() != {"values"} or not isinstance(written["values"], list):
            raise ValueError(
                "give a value, a list, {value: ...} or {values: [...]}; "
                "write a part's option with a dot, as in dataset.dim"
            )
        written = written["values"]
    if written == []:
        raise ValueError("list at least one value, or leave the parameter out")
    return written if isinstance(written, list) else [written]


def _single(written: Any) -> Any:
    first, *others = _axis(written)
    if others:
        raise ValueError("an override sets one value")
    return first


def _seeds(written: Any) -> list[int]:
    try:
        if isinstance(written, list):
            seeds = [_SEED.validate_python(str(seed)) for seed in written]
        else:
            seeds = list(range(min(_SEED.validate_python(written), MAX_TRIALS + 1)))
    except ValidationError:
        seeds = []
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError("give a count of 1 or more, or a list of different whole numbers from 0")
    return seeds


def _analysers(written: Any) -> dict[str, Any]:
    entries = written if isinstance(written, list) else [written]
    pairs = [
        (name.strip().lower(), {} if options is None else options)
        for entry in entries
        for name, options in (entry if isinstance(entry, dict) else {str(entry): None}).items()
    ]
    if len(dict(pairs)) < len(pairs):
        raise ValueError("name each analyser once")
    return dict(pairs)


_Entry = str | dict[str, dict[str, Any] | None]
_Names = Annotated[list[str], Field(min_length=2)]

Limit = Annotated[float | str | None, Field(union_mode="left_to_right")]
Values = Annotated[list[Any], BeforeValidator(_axis, json_schema_input_type=Any)]
Condition = Annotated[dict[str, Values], Field(min_length=1)]
Seeds = Annotated[list[int], BeforeValidator(_seeds, json_schema_input_type=int | list[int])]
Analysers = Annotated[
    dict[str, dict[str, Any]],
    BeforeValidator(_analysers, json_schema_input_type=_Entry | list[_Entry]),
]
Together = Annotated[
    list[_Names], BeforeValidator(groups, json_schema_input_type=_Names | list[_Names])
]


class Choice(Options):
    """A parameter's one value, or its list of them."""

    value: Any = None
    values: list[Any] | None = None
    probabilities: list[Annotated[float, Field(ge=0, le=1)]] | None = None
    distribution: Literal["constant", "categorical", "categorical_w_probabilities"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if ("value" in self.model_fields_set) == (self.values is not None):
            raise ValueError("give either value or values")
        if self.values == []:
            raise ValueError("list at least one value, or leave the parameter out")
        if (weights := self.probabilities) is not None and (
            len(weights) != len(self.values or ()) or abs(sum(weights) - 1) > 1e-3
        ):
            raise ValueError("give a probability for each value, and make them add up to 1")
        return self


class Override(Options):
    when: Condition
    set: dict[str, Annotated[Any, BeforeValidator(_single)]] = Field(min_length=1)


class ResourceRequest(Options):
    cpu: float = Field(1, ge=0.1, le=1_000_000)
    gpu: float | None = Field(None, ge=0, le=1_000_000)
    workers: int = Field(1, ge=1, le=1024)
    """Processes that train each trial together. `cpu` and `gpu` are for each of them."""


class Aim(Options):
    name: str
    goal: Goal = "minimize"
    target: float | None = None
    """Once a configuration's mean over seeds reaches it, no further trial starts."""
    impute: Literal["latest", "best", "worst"] | None = None
    """W&B's. Ignored, with a warning."""
    impute_while_running: Any = False
    """W&B's. Any value but false gets a warning."""


class EarlyTermination(Options):
    """An iteration is one logged value of the metric."""

    type: Literal["hyperband"] = "hyperband"
    min_iter: int | None = Field(None, ge=1)
    """The first rung. Each next one is eta times later."""
    max_iter: int | None = Field(None, ge=1)
    """With s: rungs at max_iter / eta, and on down, s times."""
    s: int | None = Field(None, ge=1, le=100)
    eta: float = Field(3, ge=1.1, le=1000)
    """One configuration in this many passes each rung."""
    strict: bool = True
    """W&B's. False gets a warning, since ASHA is always strict."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.min_iter or (self.max_iter and self.s)):
            raise ValueError("give min_iter, or else max_iter and s")
        return self


class Bound(Options):
    """Give one of at_most, at_least and near. A value's bound may be an expression."""

    at_most: Limit = None
    at_least: Limit = None
    near: Limit = None
    within: float | None = Field(None, gt=0)
    """How far from `near` it may lie."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [end for end in (self.at_most, self.at_least, self.near) if end is not None]
        if len(given) != 1 or (self.near is None) != (self.within is None):
            raise ValueError("give at_most, or at_least, or near and within")
        return self


class Hypothesis(Options):
    """Give one of value, exponent and difference."""

    name: str = Field(pattern=r"^[A-Za-z][\w-]{0,59}$")
    metric: str
    """A metric or an expression."""
    by: str = "N"
    """The axis along which its series run."""
    where: Condition | None = None
    """Only these trials."""
    value: Bound | None = None
    """On the mean at each point."""
    exponent: Bound | None = None
    """On the exponent in `by`."""
    difference: Bound | None = None
    """On each other value of `between` less the baseline, at each point."""
    between: str | None = None
    baseline: Any = None
    about_optimum: bool = False
    """Whether only networks that have converged can contradict it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(bound is not None for bound in (self.value, self.exponent, self.difference)) != 1:
            raise ValueError("give one of value, exponent and difference")
        if {self.between is None, self.baseline is None} != {self.difference is None}:
            raise ValueError("give between and baseline with a difference, and only then")
        return self


class Hypotheses(Options):
    claims: list[Hypothesis] = Field(min_length=1, max_length=MOST_CLAIMS)


class Spec(Options):
    name: str = Field("sweep", min_length=1, max_length=120, coerce_numbers_to_str=True)
    notes: str | None = Field(
        None,
        max_length=10_000,
        coerce_numbers_to_str=True,
        validation_alias=AliasChoices("notes", "description"),
    )
    method: Literal["grid", "random", "bayes"] = "grid"
    seeds: Seeds = Field([0, 1, 2])
    """A count, or a list. Each configuration runs once for each."""
    parameters: dict[str, Any]
    together: Together = Field([])
    """Parameters whose lists are paired place by place, and not crossed."""
    overrides: list[Override] = Field([])
    """Other values for the trials that match."""
    exclude: list[Condition] = Field([], max_length=1000)
    """Configurations to leave out."""
    analysers: Analysers | None = None
    """Left out: all that suit each trial."""
    analyse_at: list[Step] = Field([], max_length=1000)
    """Steps at which the analysers also run."""
    claims: list[Hypothesis] = Field([], max_length=MOST_CLAIMS)
    """Your own hypotheses, which get verdicts as the built-in claims do."""
    resources: ResourceRequest = ResourceRequest()
    """For each pack."""
    metric: Aim | None = None
    """What bayes and early_terminate optimise, as the mean over seeds."""
    run_cap: int | None = Field(None, ge=1)
    """The most configurations to run."""
    search_seed: int = Field(0, ge=0)
    """For the draws of random and bayes."""
    concurrency: int = Field(4, ge=1, le=256)
    """How many configurations bayes runs at once."""
    early_terminate: EarlyTermination | None = None
    reuse: bool = True
    """Copy finished trials of the same fingerprint in place of training them again."""
    priority: int = Field(0, ge=-100, le=100)
    """Among its owner's sweeps, a higher one gets slots first."""
    time_limit: float | None = Field(None, gt=0)
    """Seconds for each trial. A pack's time is divided among its trials."""

    @field_validator("name")
    @classmethod
    def _one_line(cls, name: str) -> str:
        if not name.strip() or any(unicodedata.category(c) == "Cc" for c in name):
            raise ValueError("use one line of text")
        return name.strip()


class Extension(Options):
    """Values and seeds are added to the sweep's own. The other fields replace the sweep's."""

    parameters: dict[str, Any] = Field({})
    seeds: Seeds | None = None
    run_cap: int | None = None
    priority: int | None = None
    time_limit: float | None = None


class SettleRequest(Options):
    budget_seconds: float = Field(gt=0, le=1e9)
    """For the trials that it adds, summed over them."""
    claims: list[str] = Field([], max_length=MOST_CLAIMS)
    """Only these claims, and no slopes. Left out: all."""
    dry_run: bool = False


class AnalysisRequest(Options):
    analysers: Analysers | None = None
    replace: bool = False


def parse(model: type[OptionsT], document: Any, place: str = "") -> OptionsT:
    """Raises `InvalidInput` with every fault in the shape of a spec, or of its part at `place`."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise InvalidInput(*(_problem(model, one, place) for one in error.errors())) from None


def _problem(model: type[Options], error: ErrorDetails, place: str) -> Problem:
    path = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in error["loc"])
    field = (place + path).removeprefix(".") or "spec"
    if error["type"] != "extra_forbidden":
        return rejected_value(field, error)
    *parents, last = error["loc"]
    if model is Spec and not parents and last == "description":
        return Problem(field, "is another name for notes", "give one of the two")
    in_section = not place and set(parents) <= set(_SECTIONS)
    if in_section and (problem := misplaced(field, str(last), model)):
        return problem
    known = _model_at(model, parents).model_fields
    listed_by = "`cltheory schema`" if model is Spec else None
    return Problem(field, "unknown", suggest(str(last), known, listed_by))


def misplaced(field: str, key: str, model: type[Options] = Spec) -> Problem | None:
    """Where a key belongs, if it is unknown at `field` and valid elsewhere in the document."""
    fields = model.model_fields
    if key in fields:
        return Problem(field, "is in the wrong place", f"give `{key}` at the top level")
    sections = {
        "parameters": ALIASES.get(key, key) in parameter_types(),
        **{name: key in _model_at(Spec, [name]).model_fields for name in _SECTIONS},
        "analysers": key.partition(".")[0] in parts(Analyser) and ("." in key or key == field),
    }
    home = next((name for name, has_it in sections.items() if has_it and name in fields), None)
    return Problem(field, "is in the wrong place", f"move it under `{home}`") if home else None


def _model_at(root: type[Options], path: Sequence[int | str]) -> type[Options]:
    model = root
    for name in (step for step in path if isinstance(step, str)):
        annotation: Any = model.model_fields[name].annotation
        model = (get_args(annotation) or [annotation])[0]
    return model
