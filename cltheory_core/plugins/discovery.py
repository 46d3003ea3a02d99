"""Loading the installed plug-ins. Whatever is wrong with one part sets only that part aside."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points

from cltheory_core.plugins.adoption import adopt
from cltheory_core.plugins.package import Fault, Package
from cltheory_core.plugins.rules import Unfit, check_class, check_metrics, check_name, shared_metric
from cltheory_core.registry import Part

GROUP = "cltheory.parts"

logger = logging.getLogger(__name__)


def discover(built_in: Mapping[str, type[Part]]) -> tuple[dict[str, type[Part]], list[Fault]]:
    """The sound parts by name, and what is wrong with the others.

    Of two plug-ins that clash, neither has the better right, so both are set aside.
    """
    offers: dict[str, list[EntryPoint]] = defaultdict(list)
    for entry in entry_points(group=GROUP):
        offers[entry.name].append(entry)
    found, faults = {}, []
    for name, entries in sorted(offers.items()):
        for entry in entries:
            try:
                check_name(name, built_in, [Package.of(e) for e in entries if e is not entry])
                found[name] = _load(entry, built_in)
            except Unfit as reason:
                faults.append(Fault(name, Package.of(entry), str(reason)))
            except (Exception, SystemExit) as error:
                logger.exception("loading %s of %s failed", entry.value, Package.of(entry))
                cause = f"loading {entry.value} raised {type(error).__name__}: {error}"
                faults.append(Fault(name, Package.of(entry), cause))
    for fault in list(_shared_metrics(found)):
        if found.pop(fault.part, None):
            faults.append(fault)
    for fault in faults:
        logger.warning("%s of %s is set aside: %s", fault.part, fault.package, fault.cause)
    return found, faults


def _load(entry: EntryPoint, built_in: Mapping[str, type[Part]]) -> type[Part]:
    written = check_class(entry.load())
    part = adopt(written, entry.name, Package.of(entry).as_loaded(entry))
    check_metrics(part, built_in.values())
    part()  # Its defaults must be allowed values.
    return part


def _shared_metrics(found: Mapping[str, type[Part]]) -> Iterator[Fault]:
    for name, part in found.items():
        for other in (other for other in found.values() if other is not part):
            if part.provider and (metric := shared_metric(part, other)):
                cause = f"{other.name} of {other.provider} has a metric {metric} too"
                yield Fault(name, part.provider, cause)
