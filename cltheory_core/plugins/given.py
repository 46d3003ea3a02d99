"""Parts that are given as classes, to `run` or to `configure`, and so belong to no package."""

from collections.abc import Iterable, Mapping
from typing import Any

from cltheory_core.part import Part
from cltheory_core.plugins.identity import code_digest
from cltheory_core.plugins.loading import admit, name_of
from cltheory_core.plugins.package import Package
from cltheory_core.plugins.rules import Unfit, check_class, check_name, shared_metric
from cltheory_core.problems import refusal


def with_names(document: Any, found: list[type]) -> Any:
    """A copy that has each part's name in place of its class. The classes are added to `found`."""
    if isinstance(document, type):
        found.append(document)
        return name_of(document)
    if isinstance(document, Mapping):
        return {with_names(key, found): with_names(one, found) for key, one in document.items()}
    if isinstance(document, list | tuple):
        return [with_names(one, found) for one in document]
    return document


def admit_classes(
    classes: Iterable[type], known: Mapping[str, type[Part]]
) -> dict[str, type[Part]]:
    """By name, each with the hash of its code as that is now. Raises `InvalidInput`."""
    built_in = {name: part for name, part in known.items() if not part.provider}
    others, admitted = {name: part for name, part in known.items() if part.provider}, {}
    for written in dict.fromkeys(classes):
        try:
            name = name_of(check_class(written, documented=False))
            if built_in.get(name) is written:
                continue
            rival = others[name].provider if name in others else None
            check_name(name, built_in, [rival] if rival else [])
            package = Package.unpackaged(written.__name__, code_digest(written))
            part = admit(written, name, package, built_in)
            for other in others.values():
                if metric := shared_metric(part, other):
                    raise Unfit(f"{other.name} of {other.provider} has a metric {metric} too")
        except Unfit as reason:
            cause = (
                f"{getattr(written, '__name__', repr(written))} cannot be used, because {reason}"
            )
            raise refusal("parts", cause, "correct the class") from None
        others[name] = admitted[name] = part
    return admitted
