"""Loading the installed plug-ins. Whatever is wrong with one part sets only that part aside."""

import contextlib
import functools
import inspect
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import ConfigDict, Field, field_validator

from cltheory_core.objectives.base import LOSS, Learner, Objective
from cltheory_core.objectives.siamese import ALIGNMENT
from cltheory_core.part import Part
from cltheory_core.plugins.files import load_file, offered_files
from cltheory_core.plugins.package import PACKAGE, Fault, Package
from cltheory_core.plugins.rules import Unfit, check_class, check_metrics, check_name, shared_metric
from cltheory_core.problems import refusal

GROUP = "cltheory.parts"

logger = logging.getLogger(__name__)


class _Offer(NamedTuple):
    name: str
    package: Package
    place: str
    load: Callable[[], tuple[type[Part], Package]]
    """Gives the checked class, and its package with the hash of its source."""


def discover(built_in: Mapping[str, type[Part]]) -> tuple[dict[str, type[Part]], list[Fault]]:
    """The sound parts by name, and what is wrong with the others.

    Of two plug-ins that clash, neither has the better right, so both are set aside.
    """
    found, faults = {}, list[Fault]()
    offers = [_of_entry(entry) for entry in entry_points(group=GROUP)]
    for file in offered_files():
        with _set_aside(file.name, Package.unpackaged(file.name), str(file), faults):
            offers += _of_file(file)
    for offer in sorted(offers, key=lambda offer: offer.name):
        with _set_aside(offer.name, offer.package, offer.place, faults):
            rivals = [o.package for o in offers if o.name == offer.name and o is not offer]
            check_name(offer.name, built_in, rivals)
            written, package = offer.load()
            found[offer.name] = admit(written, offer.name, package, built_in)
    for fault in list(_shared_metrics(found)):
        if found.pop(fault.part, None):
            faults.append(fault)
    for fault in faults:
        logger.warning("%s of %s is set aside: %s", fault.part, fault.package, fault.cause)
    return found, faults


def _of_entry(entry: EntryPoint) -> _Offer:
    def load() -> tuple[type[Part], Package]:
        return check_class(entry.load()), Package.of(entry).as_loaded(entry)

    return _Offer(entry.name, Package.of(entry), entry.value, load)


def _of_file(file: Path) -> list[_Offer]:
    package, classes = load_file(file)
    if not classes:
        raise Unfit("it defines no objective, encoder, data set, augmentation or analyser")

    def load(written: type[Part]) -> tuple[type[Part], Package]:
        return check_class(written, documented=False), package

    return [_Offer(name_of(c), package, c.__name__, functools.partial(load, c)) for c in classes]


@contextlib.contextmanager
def _set_aside(name: str, package: Package, place: str, faults: list[Fault]) -> Iterator[None]:
    try:
        yield
    except Unfit as reason:
        faults.append(Fault(name, package, str(reason)))
    except (Exception, SystemExit) as error:
        logger.exception("loading %s of %s failed", place, package)
        cause = f"loading {place} raised {type(error).__name__}: {error}"
        faults.append(Fault(name, package, cause))


def name_of(written: type) -> str:
    """Of a class that no entry point names: its own `name`, or else `my_loss` for `MyLoss`."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", written.__name__)
    return str(vars(written).get("name", words.lower()))


def admit(
    written: type[Part], name: str, package: Package, built_in: Mapping[str, type[Part]]
) -> type[Part]:
    """As the registry holds it. Raises `Unfit`."""
    part = adopt(written, name, package)
    check_metrics(part, built_in.values())
    part()  # Its defaults must be allowed values.
    return part


def _shared_metrics(found: Mapping[str, type[Part]]) -> Iterator[Fault]:
    for name, part in found.items():
        for other in (other for other in found.values() if other is not part):
            if part.provider and (metric := shared_metric(part, other)):
                cause = f"{other.name} of {other.provider} has a metric {metric} too"
                yield Fault(name, part.provider, cause)


_ASKED_IN_VALIDATION = ("info", "needs", "lacks", "conflicts", "widest_embedding", "build")


def adopt(written: type[Part], name: str, package: Package) -> type[Part]:
    """A subclass with the entry point's name, and with its package as one more option."""

    def installed_here(asked: str) -> str:
        if not package.is_named_by(asked):
            if package.version.startswith("0+src."):
                raise ValueError(f"its code has changed from {asked} to {package}; run it again")
            raise ValueError(
                f"this machine has {package}, and not {asked}; install the same version on the "
                "service and on every node, and restart them"
            )
        return asked

    meaning = (
        "The plug-in's name, version and source hash. cltheory fills it in. If you give it, any "
        "other version is rejected."
    )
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
        curves = (LOSS, *written.curves, *[ALIGNMENT] * written.contrastive)
        members["curves"] = tuple(one for i, one in enumerate(curves) if one not in curves[:i])
        members["sets_loss_scale"] = written.sets_loss_scale or ("d", *written.model_fields)
    if written.packable is Part.packable:  # Code not written for vmap could mix a pack's members.
        members["packable"] = lambda self, device_type: False
    for method in _ASKED_IN_VALIDATION:
        found = inspect.getattr_static(written, method, None)
        if isinstance(found, property) and found.fget:
            members[method] = property(_blamed(found.fget, package))
        elif inspect.isfunction(found):
            members[method] = _blamed(found, package)
    if issubclass(written, Objective):
        members["build"] = _with_checked_curves(members.get("build", written.build))
    part: type[Part] = type(written.__name__, (written,), members)
    return part


def _with_checked_curves(build: Callable[..., Learner]) -> Callable[..., Learner]:
    @functools.wraps(build)
    def checked(*arguments: Any, **named: Any) -> Learner:
        (learner := build(*arguments, **named)).register_forward_hook(_check_curves)
        return learner

    return checked


def _check_curves(learner: torch.nn.Module, _: Any, curves: Any) -> None:
    """Or the trainer would fail later, far from the cause."""
    if not (isinstance(curves, Mapping) and LOSS.name in curves):
        raise TypeError(f'{type(learner).__name__}.forward must return {{"{LOSS.name}": loss}}')
    for name, value in curves.items():
        if not isinstance(value, torch.Tensor) or value.ndim:
            found = (
                f"shape {tuple(value.shape)}" if isinstance(value, torch.Tensor) else "no tensor"
            )
            raise TypeError(
                f"{type(learner).__name__}.forward gave {found} for {name}; "
                "return a tensor with no dimensions, such as a mean"
            )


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
            raise refusal(field, cause, "correct the plug-in") from error

    return attempt
