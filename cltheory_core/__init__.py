"""Contrastive training and analysis in plain PyTorch. Only the names in `__all__` are public.

They load on first use, so that a process which needs only the core's records never imports torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cltheory_core.config import NUMERICS_VERSION
    from cltheory_core.data.npz import load_npz
    from cltheory_core.problems import InvalidInput
    from cltheory_core.resolution import configure
    from cltheory_core.theory.gaussian_model import GaussianModel
    from cltheory_core.training.results import TrialResult, train

__all__ = [
    "NUMERICS_VERSION",
    "GaussianModel",
    "InvalidInput",
    "TrialResult",
    "configure",
    "load_npz",
    "train",
]

_MODULES = {
    "NUMERICS_VERSION": "config",
    "GaussianModel": "theory.gaussian_model",
    "InvalidInput": "problems",
    "TrialResult": "training.results",
    "configure": "resolution",
    "load_npz": "data.npz",
    "train": "training.results",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
