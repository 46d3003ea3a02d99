"""Whether the installed packages are those that cltheory needs. This module imports none."""

import contextlib
import importlib
import platform
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, requires, version

from packaging.requirements import Requirement

from cltheory_service.doctor.findings import Caution
from cltheory_service.errors import Unavailable

_NAMED = ("cltheory", "torch", "ray", "mlflow")


def check_versions() -> str:
    if unmet := dict(_unmet()):
        wanted = " ".join(f"'{need}'" for need in unmet)
        raise Unavailable(f"{', '.join(unmet.values())}; run: pip install {wanted}")
    versions = (f"{name} {version(name)}" for name in _NAMED)
    return ", ".join([f"Python {platform.python_version()}", *versions])


def check_imports() -> str:
    """A package can have the right version, and be damaged or built for another torch."""
    try:
        for module in ("torchvision", "ray.tune", "cltheory_service.runtime.stack"):
            importlib.import_module(module)
        from cltheory_core.registry import plugin_faults

        faults = plugin_faults()
    except Exception as error:
        raise Unavailable(
            f"{error!r}; install cltheory in a new virtual environment, with "
            "`--constraint constraints.txt` for the tested versions"
        ) from error
    if faults:
        causes = "; ".join(f"{f.part} of {f.package} is set aside: {f.cause}" for f in faults)
        raise Caution(f"{causes}; correct or remove each such plug-in")
    return "the service, its parts and any plug-ins load"


def _unmet() -> Iterator[tuple[str, str]]:
    """Each requirement that is not met, and why. Those for pretrained encoders may be absent."""
    for need in map(Requirement, requires("cltheory") or ()):
        if need.marker and not need.marker.evaluate({"extra": "pretrained"}):
            continue
        optional, need.marker, found = bool(need.marker), None, None
        with contextlib.suppress(PackageNotFoundError):
            found = version(need.name)
        if found is None and not optional:
            yield str(need), f"{need.name} is not installed"
        elif found and not need.specifier.contains(found, prereleases=True):
            yield str(need), f"{need.name} {found} is not supported"
