"""From the class that a plug-in's author wrote, to the part that the registry holds."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, Field, field_validator

from cltheory_core.objectives.base import LOSS, Objective
from cltheory_core.plugins.package import PACKAGE, Package
from cltheory_core.problems import InvalidInput, Problem
from cltheory_core.registry import Part

_ASKED_IN_VALIDATION = ("info", "needs", "lacks", "conflicts", "widest_embedding", "build")


def adopt(written: type[Part], name: str, package: Package) -> type[Part]:
    """A subclass with the entry point's name, and with its package as one more option."""

    def installed_here(asked: str) -> str:
        if asked != str(package):
            raise ValueError(
                f"this machine has {package}; install the same version on the service and on "
                "every node, and restart them"
            )
        return asked

    meaning = "The plug-in and its version. It is filled in. If given, no other version will run."
    members: dict[str, Any] = {
        "__module__": written.__module__,
        "__doc__": written.__doc__,
        "__annotations__": {PACKAGE: str},
        # A float option whose default is written 1 must be stored as 1.0, as a spec's 1 is.
        "model_config": ConfigDict(validate_default=True),
        "name": name,
        "provider": package,
        PACKAGE: Field(str(package), description=meaning),
        "_installed_here": field_validator(PACKAGE)(installed_here),
    }
    if issubclass(written, Objective):
        members["curves"] = tuple(dict.fromkeys((LOSS, *written.curves)))
    if written.packable is Part.packable:  # Code not written for vmap could mix a pack's members.
        members["packable"] = lambda self, device_type: False
    for method in _ASKED_IN_VALIDATION:
        found = inspect.getattr_static(written, method, None)
        if isinstance(found, property) and found.fget:
            members[method] = property(_blamed(found.fget, package))
        elif inspect.isfunction(found):
            members[method] = _blamed(found, package)
    part: type[Part] = type(written.__name__, (written,), members)
    return part


def _blamed(method: Callable[..., Any], package: Package) -> Callable[..., Any]:
    """Its exceptions name the package, where they would pass for the service's own."""

    @functools.wraps(method)
    def attempt(part: Part, *arguments: Any, **named: Any) -> Any:
        try:
            return method(part, *arguments, **named)
        except MemoryError:
            raise
        except Exception as error:
            cause = f"{part.name} of {package} raised {error!r} in {method.__name__}"
            field = f"analysers.{part.name}" if part.kind == "analyser" else part.kind
            raise InvalidInput(Problem(field, cause, "correct the plug-in")) from error

    return attempt
