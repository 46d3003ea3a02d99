"""The optional libraries, and how a model is refused."""

from __future__ import annotations

import importlib
import os
from typing import Any

from cltheory_core.problems import InvalidInput, Problem


def library(name: str) -> Any:
    """The module. Raises `InvalidInput` if the extra is not installed."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # It is read on import.
    try:
        return importlib.import_module(name)
    except ImportError as error:
        cause = f"pretrained needs an optional extra that this machine lacks ({error})"
        fix = "install cltheory[pretrained] on the service and on every node"
        raise InvalidInput(Problem("encoder", cause, fix)) from error


def refusal(cause: str, fix: str, option: str = "model") -> InvalidInput:
    return InvalidInput(Problem(f"pretrained.{option}", cause, fix))
