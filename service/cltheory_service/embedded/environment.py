"""The environment of the embedded stack's processes."""

import os
import re
import site
from pathlib import Path

from cltheory_service.embedded.ports import LOOPBACK

_WITHHELD = re.compile(
    r"^(RAY|MLFLOW|TUNE|CLTHEORY)_|TOKEN|SECRET|PASSW|CREDENTIAL|(^|_|API)KEY(_|$)", re.IGNORECASE
)


def bypass_proxies_on_loopback() -> None:
    """A lab's `http_proxy` must not receive what the stack's processes say to each other."""
    given = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    hosts = dict.fromkeys([*filter(None, given.split(",")), LOOPBACK, "localhost"])
    os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(hosts)))


def private_environment(scratch: Path) -> dict[str, str]:
    """The user's environment with a HOME of our own, less secrets and other clusters' settings."""
    kept = {name: value for name, value in os.environ.items() if not _WITHHELD.search(name)}
    return kept | {
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PYTHONUNBUFFERED": "1",
    }
