"""Contrastive training and analysis in plain PyTorch. Only the names in `__all__` are public.

They load on first use, so that a process which needs only the core's records never imports torch.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

_MODULES = {
    "NUMERICS_VERSION": "config",
    "EmbeddingAnalysis": "embeddings.answers",
    "GaussianModel": "theory.infonce",
    "GupaSolution": "theory.gupa",
    "InvalidInput": "problems",
    "TrialResult": "training.train",
    "analyze": "embeddings.analysis",
    "configure": "configuration.resolve",
    "load_dataset": "data.readers.load",
    "load_network": "training.weights",
    "load_npz": "data.readers.npz",
    "solve_gupa": "theory.gupa",
    "train": "training.train",
    # For plug-ins. docs/extending.md says which of their members are public.
    "Analyser": "analysers.base",
    "Augmentation": "augmentations.base",
    "Batch": "objectives.base",
    "DataInfo": "data.base",
    "Encoder": "encoders.base",
    "Findings": "analysers.base",
    "Law": "metrics",
    "Learner": "objectives.base",
    "Metric": "metrics",
    "Moments": "data.base",
    "Network": "encoders.base",
    "Objective": "objectives.base",
    "Samples": "data.base",
    "StoredDataset": "data.stored",
    "Subject": "analysers.subject",
    "SyntheticDataset": "data.synthetic.base",
}

if TYPE_CHECKING:
    from cltheory_core.analysers.base import Analyser as Analyser
    from cltheory_core.analysers.base import Findings as Findings
    from cltheory_core.analysers.subject import Subject as Subject
    from cltheory_core.augmentations.base import Augmentation as Augmentation
    from cltheory_core.config import NUMERICS_VERSION as NUMERICS_VERSION
    from cltheory_core.configuration.resolve import configure as configure
    from cltheory_core.data.base import DataInfo as DataInfo
    from cltheory_core.data.base import Moments as Moments
    from cltheory_core.data.base import Samples as Samples
    from cltheory_core.data.readers.load import load_dataset as load_dataset
    from cltheory_core.data.readers.npz import load_npz as load_npz
    from cltheory_core.data.stored import StoredDataset as StoredDataset
    from cltheory_core.data.synthetic.base import SyntheticDataset as SyntheticDataset
    from cltheory_core.embeddings.analysis import analyze as analyze
    from cltheory_core.embeddings.answers import EmbeddingAnalysis as EmbeddingAnalysis
    from cltheory_core.encoders.base import Encoder as Encoder
    from cltheory_core.encoders.base import Network as Network
    from cltheory_core.metrics import Law as Law
    from cltheory_core.metrics import Metric as Metric
    from cltheory_core.objectives.base import Batch as Batch
    from cltheory_core.objectives.base import Learner as Learner
    from cltheory_core.objectives.base import Objective as Objective
    from cltheory_core.problems import InvalidInput as InvalidInput
    from cltheory_core.theory.gupa import GupaSolution as GupaSolution
    from cltheory_core.theory.gupa import solve_gupa as solve_gupa
    from cltheory_core.theory.infonce import GaussianModel as GaussianModel
    from cltheory_core.training.train import TrialResult as TrialResult
    from cltheory_core.training.train import train as train
    from cltheory_core.training.weights import load_network as load_network
else:
    __all__ = sorted(_MODULES)


def _use_prebuilt_kernels() -> None:
    """On a card, torch compiles some kernels at their first use, and needs a C compiler for that.

    One is the outer-product `bmm` in a pack's backward pass. torch reads the variable only as it is
    imported, so a torch that came first is told directly. A user who sets it to 0 keeps them.
    """
    if os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1") == "1" and (
        overrides := sys.modules.get("torch.backends.python_native")
    ):
        for language in overrides.available_dsls:
            getattr(overrides, language).disable()


_use_prebuilt_kernels()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
