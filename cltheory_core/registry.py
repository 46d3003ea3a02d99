"""Finding parts by name, built in or plugged in. Validation and the catalog come from here."""

import contextlib
import functools
import importlib
import pkgutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Literal

from pydantic import ValidationError

from cltheory_core.parameter_names import PART_PARAMETERS, canonical_name
from cltheory_core.part import BUILT_IN, Kind, Part, PartT
from cltheory_core.plugins.package import PACKAGE, Fault
from cltheory_core.problems import CATALOG, InvalidInput, Problem, rejected_value, suggest

_PACKAGES = """
    data data.synthetic data.public augmentations encoders objectives objectives.icon objectives.nce
    analysers.general analysers.infonce analysers.vje analysers.gupa analysers.contexture
    analysers.nce analysers.layers analysers.batch
"""
"""Listed, because walking all folders would import Arrow, PIL and the hub's client."""


_plugged_in: dict[str, type[Part]] = {}
_faults: list[Fault] = []
_discovery = threading.RLock()
_stage: Literal["before", "during", "after"] = "before"
"""Of the discovery of plug-ins."""
_given = ContextVar[Mapping[str, type[Part]]]("given", default=MappingProxyType({}))


def parts(base: type[PartT] | Any) -> Mapping[str, type[PartT]]:
    """The subclasses of `base` by name, those of plug-ins included."""
    _load()
    known = sorted({**_plugged_in, **_given.get(), **BUILT_IN}.items())
    return {name: part for name, part in known if issubclass(part, base)}


@contextlib.contextmanager
def using(classes: Sequence[type]) -> Iterator[None]:
    """Within this, these classes are parts too. Outside it, no name can lead to an outdated one.

    Raises `InvalidInput` for a class that breaks a plug-in's rules.
    """
    _load()
    from cltheory_core.plugins.given import admit_classes

    token = _given.set({**_given.get(), **admit_classes(classes, _plugged_in | BUILT_IN)})
    try:
        yield
    finally:
        _given.reset(token)


def built_in_part(kind: Kind, name: str, parameters: Mapping[str, Any]) -> Any:
    """The class that a stored trial ran under this name, or None if that was a plug-in's."""
    _load()
    part = BUILT_IN.get(name)
    ours = part and part.kind == kind and canonical_name(kind, name, PACKAGE) not in parameters
    return part if ours else None


def plugin_faults() -> list[Fault]:
    """The parts that installed plug-ins offer, and that are set aside."""
    _load()
    return list(_faults)


def absent_plugin(field: str, name: str, package: object = None) -> Problem | None:
    """Why no part of this name can run, if a plug-in is the reason.

    While a plug-in asks for a built-in part's name, neither runs: a spec could mean either.
    `package` is the one that a spec or a stored trial says the part is from.
    """
    for fault in plugin_faults():
        if fault.part == name:
            cause = f"{name} of {fault.package} cannot be used, because {fault.cause}"
            return Problem(field, cause, "correct or remove that plug-in, and restart")
    if package and name not in _plugged_in and name not in _given.get():
        if "==0+src." in str(package):
            cause = f"{name} is a part of {package}, which was not given to this run"
            return Problem(field, cause, "run the spec again, with that file or class as its parts")
        cause = f"{name} is a part of {package}, which is not installed on this machine"
        return Problem(field, cause, "install it on the service and on every node, and restart")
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
            problems.append(Problem(f"{place}{name}", "unknown", suggest(name, known, CATALOG)))
            continue
        try:
            chosen.append(known[name].model_validate(options))
        except ValidationError as error:
            for detail in error.errors():
                if not detail["loc"]:  # A rule about several options.
                    problems.append(rejected_value(f"{place}{name}", detail))
                    continue
                option, fields = str(detail["loc"][0]), known[name].model_fields
                field = f"{place}{name}.{option}"
                problems.append(
                    rejected_value(field, detail)
                    if option in fields
                    else Problem(field, "unknown", suggest(option, fields, CATALOG))
                )
    if problems:
        raise InvalidInput(*problems)
    return chosen


def _load() -> None:
    """A plug-in that asks for parts while it is imported gets the built-in ones."""
    global _stage
    if _stage == "after":
        return
    import_builtin_parts()
    from cltheory_core.plugins.loading import discover  # Imports torch.

    with _discovery:
        if _stage == "before":
            _stage = "during"
            try:
                found, _faults[:] = discover(BUILT_IN)
                _plugged_in.update(found)
            finally:
                _stage = "after"


@functools.cache
def import_builtin_parts() -> None:
    for name in _PACKAGES.split():
        import_parts(f"cltheory_core.{name}")


@functools.cache
def import_parts(package: str) -> None:
    """Register the parts in each of a package's modules."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
