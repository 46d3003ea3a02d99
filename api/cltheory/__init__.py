"""Every public name of `cltheory_core` and `cltheory_api`. Each loads on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cltheory_api import *  # noqa: F403
    from cltheory_core import *  # noqa: F403

_PACKAGES = ("cltheory_core", "cltheory_api")


def __dir__() -> list[str]:
    return [name for package in map(importlib.import_module, _PACKAGES) for name in package.__all__]


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    for package in map(importlib.import_module, _PACKAGES):
        if name in package.__all__:
            return getattr(package, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
