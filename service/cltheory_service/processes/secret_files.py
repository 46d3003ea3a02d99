"""Files that hold a secret."""

import secrets
from pathlib import Path


def write_secret(path: Path, secret: str) -> None:
    path.touch(mode=0o600)
    path.chmod(0o600)
    path.write_text(f"{secret}\n")


def ensure_secret(path: Path) -> str:
    """Made at first use and then kept, so that a browser stays signed in."""
    if not (path.exists() and path.read_text().strip()):
        write_secret(path, secrets.token_hex(32))
    return path.read_text().strip()
