"""The registry of parts. Validation, the catalog and the reference all come from it."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from cltheory_core.problems import InvalidInput, Problem, rejected_value, suggest

Kind: TypeAlias = Literal["dataset", "augmentation", "encoder", "objective", "analyser", "claim"]

_PACKAGES: dict[Kind, str] = {
    "dataset": "data",
    "augmentation": "augmentations",
    "encoder": "encoders",
    "objective": "objectives",
    "analyser": "analysers",
}


class Options(BaseModel):
    """Typed options. A field's docstring is its meaning in the catalog.

    A default is part of every stored fingerprint, so it never changes once released.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_values_as_numbers(cls, value: Any, info: Any) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name].annotation is not bool:
            raise ValueError("this option does not take true or false")
        return value

    def idle(self) -> set[str]:
        """The options that have no effect, given the others. A trial has them at their defaults."""
        return set()


class Part(Options):
    """A data set, augmentation, encoder, objective, analyser or claim. Fields are its options."""

    kind: ClassVar[Kind]
    name: ClassVar[str]

    @classmethod
    def meaning(cls) -> str:
        """Its docstring, on one line."""
        return " ".join((inspect.getdoc(cls) or "").split())

    @property
    def label(self) -> str:
        """What a spec calls this part."""
        return self.name

    def packable(self, device_type: str) -> bool:
        """Whether trials that use this part should train together under vmap."""
        return True


PartT = TypeVar("PartT", bound=Part)
_registered: dict[str, type[Part]] = {}


def register(part: type[PartT]) -> type[PartT]:
    """Class decorator. Names are unique across kinds, because `NAME.option` names no kind."""
    if part.name in _registered or part.name in _PACKAGES:
        raise ValueError(f"the part name {part.name!r} is taken")
    _registered[part.name] = part
    return part


def parts(base: type[PartT] | Any) -> Mapping[str, type[PartT]]:
    """The registered subclasses of `base`, by name."""
    _import_builtin_parts()
    return {name: part for name, part in sorted(_registered.items()) if issubclass(part, base)}


def chosen_parts(
    known: Mapping[str, type[PartT]], choices: Mapping[str, Mapping[str, Any]], *, place: str
) -> list[PartT]:
    """The parts with these names and options. `place` starts the field of each problem."""
    chosen, problems = [], []
    for name, options in choices.items():
        if name not in known:
            problems.append(Problem(f"{place}{name}", "unknown", suggest(name, known)))
            continue
        try:
            chosen.append(known[name].model_validate(options))
        except ValidationError as error:
            for detail in error.errors():
                option = str(detail["loc"][0])
                field = f"{place}{name}.{option}"
                problems.append(
                    rejected_value(field, detail)
                    if option in known[name].model_fields
                    else Problem(field, "unknown", suggest(option, known[name].model_fields))
                )
    if problems:
        raise InvalidInput(*problems)
    return chosen


@functools.cache
def _import_builtin_parts() -> None:
    for name in _PACKAGES.values():
        import_parts(f"cltheory_core.{name}")


@functools.cache
def import_parts(package: str) -> None:
    """Register the parts in each of a package's modules."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
