"""The shape of a spec. The meaning of its parameters is the core's business."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
)
from pydantic_core import ErrorDetails

from cltheory_core.analysers.base import Step
from cltheory_core.problems import InvalidInput, Problem, rejected_value, suggest
from cltheory_core.registry import Options
from cltheory_core.resolution import OptionsT, parameter_types

MAX_TRIALS = 100_000
_SEED = TypeAdapter[int](Annotated[int, Field(ge=0, lt=1 << 31)])


def _axis(written: Any) -> list[Any]:
    """A parameter's values, from a value, a list, `{value: ...}` or `{values: [...]}`."""
    if isinstance(written, dict):
        if written.keys() == {"value"}:
            return [written["value"]]
        if written.keys() != {"values"} or not isinstance(written["values"], list):
            raise ValueError(
                "a grid takes a value, a list, {value: ...} or {values: [...]}; "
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


Axis = Annotated[list[Any], BeforeValidator(_axis)]
Analysers = Annotated[dict[str, dict[str, Any]], BeforeValidator(_analysers)]


class Override(Options):
    when: dict[str, Axis] = Field(min_length=1)
    set: dict[str, Annotated[Any, BeforeValidator(_single)]] = Field(min_length=1)


class ResourceRequest(Options):
    cpu: float = Field(1, ge=0.1, le=1_000_000)
    gpu: float | None = Field(None, ge=0, le=1_000_000)


class Goal(Options):
    name: str
    goal: Literal["minimize", "maximize"] = "minimize"


class Spec(Options):
    name: str = Field("sweep", min_length=1, max_length=120, coerce_numbers_to_str=True)
    notes: str | None = Field(
        None,
        max_length=10_000,
        coerce_numbers_to_str=True,
        validation_alias=AliasChoices("notes", "description"),
    )
    method: Literal["grid"] = "grid"
    seeds: Annotated[list[int], BeforeValidator(_seeds)] = Field([0, 1, 2])
    parameters: dict[str, Axis]
    overrides: list[Override] = Field([])
    analysers: Analysers | None = None
    analyse_at: list[Step] = Field([], max_length=1000)
    resources: ResourceRequest = ResourceRequest()
    metric: Goal | None = None

    @field_validator("name")
    @classmethod
    def _one_line(cls, name: str) -> str:
        if not name.strip() or any(unicodedata.category(c) == "Cc" for c in name):
            raise ValueError("use one line of text")
        return name.strip()


class AnalysisRequest(Options):
    analysers: Analysers | None = None
    replace: bool = False


def parse(model: type[OptionsT], document: Any) -> OptionsT:
    """Raises `InvalidInput` with every fault in the document's shape."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise InvalidInput(*(_problem(model, detail) for detail in error.errors())) from None


def _problem(model: type[Options], error: ErrorDetails) -> Problem:
    *parents, last = error["loc"] or ("spec",)
    field = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in (*parents, last))[1:]
    if error["type"] != "extra_forbidden":
        return rejected_value(field, error)
    if model is Spec and not parents and last == "description":
        return Problem(field, "is another name for notes", "give one of the two")
    if model is Spec and not parents and last in parameter_types():
        return Problem(field, "is a parameter", "move it under `parameters`")
    return Problem(field, "unknown", suggest(str(last), _model_at(model, parents).model_fields))


def _model_at(root: type[Options], path: Sequence[int | str]) -> type[Options]:
    if not path:
        return root
    annotation: Any = root.model_fields[str(path[0])].annotation
    model: type[Options] = (get_args(annotation) or [annotation])[0]
    return model
