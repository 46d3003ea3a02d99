"""The registry of parts. Validation, the catalog and the reference all come from it."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import threading
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from cltheory_core.parameter_names import PART_PARAMETERS, canonical_name
from cltheory_core.plugins.package import PACKAGE, Fault, Package
from cltheory_core.plugins.precedence import RESERVED, displaced
from cltheory_core.problems import InvalidInput, Problem, rejected_value, suggest

Kind: TypeAlias = Literal["dataset", "augmentation", "encoder", "objective", "analyser", "claim"]

_PACKAGES = """
    data data.synthetic data.public augmentations encoders objectives objectives.icon objectives.nce
    analysers.general analysers.infonce analysers.vje analysers.gupa analysers.contexture
    analysers.nce analysers.layers
"""
"""Listed, because walking all folders would import Arrow, PIL and the hub's client."""
_OUR_MODULES = ("cltheory_core.", "cltheory_service.")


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
    provider: ClassVar[Package | None] = None
    """The plug-in that it comes from."""
    locators: ClassVar[frozenset[str]] = frozenset()
    """The options that only say where to find a content which another option fixes."""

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

    def pinned(self) -> Self:
        """With whatever it takes from outside named by its content. Raises `InvalidInput`."""
        return self

    def fingerprinted(self) -> dict[str, Any]:
        """The options that a fingerprint holds."""
        options = self.model_dump(exclude_defaults=True, exclude=set(self.locators))
        return options | ({PACKAGE: str(self.provider)} if self.provider else {})

    def versions(self) -> dict[str, str]:
        """Of the packages that it runs, beyond those that every trial does."""
        return {self.provider.name: self.provider.version} if self.provider else {}


PartT = TypeVar("PartT", bound=Part)
_registered: dict[str, type[Part]] = {}
_plugged_in: dict[str, type[Part]] = {}
_faults: list[Fault] = []
_displaced: dict[str, str] = {}
"""The built-in parts that give way to a plug-in, each with the reason."""
_discovery = threading.RLock()
_stage: Literal["before", "during", "after"] = "before"
"""Of the discovery of plug-ins."""


def register(part: type[PartT]) -> type[PartT]:
    """Class decorator. Names are unique across kinds, because `NAME.option` names no kind."""
    if _stage == "during" and not part.__module__.startswith(_OUR_MODULES):
        raise ValueError("a plug-in's part is named by its entry point, so must not be registered")
    if part.name in _registered or part.name in get_args(Kind):
        raise ValueError(f"the part name {part.name!r} is taken")
    _registered[part.name] = part
    # The service's claims may come after the plug-ins.
    if part.name not in RESERVED and _stage == "after":
        _displaced.update(displaced([part], _plugged_in, _faults))
    elif (rival := _plugged_in.pop(part.name, None)) and rival.provider:
        _faults.append(Fault(part.name, rival.provider, "cltheory itself uses that name"))
    return part


def parts(base: type[PartT] | Any) -> Mapping[str, type[PartT]]:
    """The registered subclasses of `base`, by name, those of plug-ins included."""
    _load()
    ours = {name: part for name, part in _registered.items() if name not in _displaced}
    known = sorted((ours | _plugged_in).items())
    return {name: part for name, part in known if issubclass(part, base)}


def built_in_parts(base: type[PartT] | Any) -> Mapping[str, type[PartT]]:
    """As `parts` would be with no plug-in installed."""
    _load()
    return {name: part for name, part in _registered.items() if issubclass(part, base)}


def plugin_faults() -> list[Fault]:
    """The parts that installed plug-ins offer, and that are set aside."""
    _load()
    return list(_faults)


def displaced_parts() -> Mapping[str, str]:
    """The built-in parts that give way to a plug-in, each with the reason."""
    _load()
    return dict(_displaced)


def absent_plugin(field: str, name: str, package: object = None) -> Problem | None:
    """Why there is no part of this name, if a plug-in is the reason.

    `package` is the one that a spec or a stored trial says the part is from.
    """
    faults = [fault for fault in plugin_faults() if fault.part == name]
    if name in _plugged_in or (name in _registered and name in RESERVED):
        return None
    if faults:
        cause = f"{name} of {faults[0].package} cannot be used, because {faults[0].cause}"
        return Problem(field, cause, "correct or remove that plug-in, and restart")
    if package:
        cause = f"{name} is a part of {package}, which is not installed on this machine"
        return Problem(field, cause, "install it on the service and on every node, and restart")
    if name in _displaced:
        cause = f"the built-in {name} gives way, because {_displaced[name]}"
        return Problem(field, cause, "rename that metric or remove its plug-in, and restart")
    return None


def absent_plugins(parameters: Mapping[str, Any]) -> list[Problem]:
    """For each part that one trial's parameters name, and that a plug-in fails to provide."""
    found = (
        absent_plugin(kind, name, parameters.get(canonical_name(kind, name, PACKAGE)))
        for kind in PART_PARAMETERS
        for name in str(parameters.get(kind, "")).split("+")
    )
    return [problem for problem in found if problem]


def chosen_parts(
    known: Mapping[str, type[PartT]], choices: Mapping[str, Mapping[str, Any]], *, place: str
) -> list[PartT]:
    """The parts with these names and options. `place` starts the field of each problem."""
    chosen, problems = [], []
    for name, options in choices.items():
        if name not in known:
            absent = absent_plugin(f"{place}{name}", name, options.get(PACKAGE))
            problems.append(absent or Problem(f"{place}{name}", "unknown", suggest(name, known)))
            continue
        try:
            chosen.append(known[name].model_validate(options))
        except ValidationError as error:
            for detail in error.errors():
                if not detail["loc"]:  # A rule about several options.
                    problems.append(rejected_value(f"{place}{name}", detail))
                    continue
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


def _load() -> None:
    """A plug-in that asks for parts while it is imported gets the built-in ones."""
    global _stage
    if _stage == "after":
        return
    _import_builtin_parts()
    from cltheory_core.plugins.loading import discover  # Imports torch.

    with _discovery:
        if _stage == "before":
            _stage = "during"
            try:
                reserved = {name: part for name, part in _registered.items() if name in RESERVED}
                found, _faults[:] = discover(reserved)
                _plugged_in.update(found)
                _displaced.update(displaced([*_registered.values()], found, _faults))
            finally:
                _stage = "after"


@functools.cache
def _import_builtin_parts() -> None:
    for name in _PACKAGES.split():
        import_parts(f"cltheory_core.{name}")


@functools.cache
def import_parts(package: str) -> None:
    """Register the parts in each of a package's modules."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
