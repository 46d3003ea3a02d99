"""The environment and the secret files of the processes that the service starts."""

import os
import re
import secrets
import site
import tempfile
from pathlib import Path

from cltheory_service.runtime.processes.ports import LOOPBACK

_WITHHELD = re.compile(
    r"^(RAY|MLFLOW|TUNE|CLTHEORY)_|^PG|DATABASE_URL|TOKEN|SECRET|PASSW|CREDENTIAL"
    r"|(^|_|API)KEY(_|$)",
    re.IGNORECASE,
)
RAY_ON_A_BUSY_MACHINE = {
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "150",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "150",
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",  # Or it lists its folder ten times a second.
}
_LONGEST_TEMP_ROOT = 12  # Ray's socket paths must stay under 108 bytes.


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    root = tempfile.gettempdir()
    short = root if len(root) <= _LONGEST_TEMP_ROOT else "/tmp"
    return tempfile.TemporaryDirectory(prefix="clt-", dir=short, ignore_cleanup_errors=True)


def bypass_proxies(*others: str | None) -> None:
    """A lab's `http_proxy` must not receive what the stack's processes say to each other."""
    given = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    hosts = dict.fromkeys(filter(None, [*given.split(","), LOOPBACK, "localhost", *others]))
    os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(hosts)))


def without_secrets() -> dict[str, str]:
    """The user's environment, less secrets and other clusters' settings."""
    return {name: value for name, value in os.environ.items() if not _WITHHELD.search(name)}


def private_environment(scratch: Path) -> dict[str, str]:
    """The same, with a HOME of our own."""
    return without_secrets() | {
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PYTHONUNBUFFERED": "1",
    }


def quiet_ray_environment(scratch: Path) -> dict[str, str]:
    """One in which Ray calls no outside address."""
    # Without this file in HOME, the dashboard queries the clouds' metadata addresses as it
    # starts, even with usage statistics off.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        **private_environment(scratch),
        **_hub_settings(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"http://{LOOPBACK}:1/",
    }


def _hub_settings() -> dict[str, str]:
    """Workers fetch pretrained models as the user would, from another HOME and folder.

    The usual cache, and the token in it, already follow from XDG_CACHE_HOME.
    """
    settings = starting_with("HF_")
    for name, value in settings.items():
        if name.endswith(("_HOME", "_CACHE", "_PATH")):
            settings[name] = str(Path(os.path.expandvars(value)).expanduser().absolute())
    return settings | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def s3_credentials() -> dict[str, str]:
    """What boto3 needs to find the user's credentials from another HOME."""
    usual = {"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_CONFIG_FILE": "config"}
    files = {name: str(Path.home() / ".aws" / file) for name, file in usual.items()}
    return files | starting_with("AWS_")


def starting_with(prefix: str) -> dict[str, str]:
    """Those of the user's variables, but for the empty ones that compose leaves."""
    return {name: value for name, value in os.environ.items() if name.startswith(prefix) and value}


def write_secret(path: Path, secret: str) -> None:
    path.touch(mode=0o600)
    path.chmod(0o600)
    path.write_text(f"{secret}\n")


def ensure_secret(path: Path) -> str:
    """Made at first use and then kept, so that a browser stays signed in."""
    if not (path.exists() and path.read_text().strip()):
        write_secret(path, secrets.token_hex(32))
    return path.read_text().strip()
