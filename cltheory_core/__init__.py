"""Contrastive training and analysis in plain PyTorch. Only the names in `__all__` are public.

They load on first use, so that a process which needs only the core's records never imports torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cltheory_core.analysers.base import Analyser, Findings
    from cltheory_core.analysers.subject import Subject
    from cltheory_core.augmentations.base import Augmentation
    from cltheory_core.config import NUMERICS_VERSION
    from cltheory_core.configuration.resolve import configure
    from cltheory_core.data.base import DataInfo, Moments, Samples
    from cltheory_core.data.readers.load import load_dataset
    from cltheory_core.data.readers.npz import load_npz
    from cltheory_core.data.stored import StoredDataset
    from cltheory_core.data.synthetic.base import SyntheticDataset
    from cltheory_core.embeddings.analysis import analyze
    from cltheory_core.embeddings.answers import EmbeddingAnalysis
    from cltheory_core.encoders.base import Encoder, Network
    from cltheory_core.metrics import Metric
    from cltheory_core.objectives.base import Batch, Learner, Objective
    from cltheory_core.problems import InvalidInput
    from cltheory_core.theory.gupa import GupaSolution, solve_gupa
    from cltheory_core.theory.infonce import GaussianModel
    from cltheory_core.training.train import TrialResult, train
    from cltheory_core.training.weights import load_network

__all__ = [
    "NUMERICS_VERSION",
    "Analyser",
    "Augmentation",
    "Batch",
    "DataInfo",
    "EmbeddingAnalysis",
    "Encoder",
    "Findings",
    "GaussianModel",
    "GupaSolution",
    "InvalidInput",
    "Learner",
    "Metric",
    "Moments",
    "Network",
    "Objective",
    "Samples",
    "StoredDataset",
    "Subject",
    "SyntheticDataset",
    "TrialResult",
    "analyze",
    "configure",
    "load_dataset",
    "load_network",
    "load_npz",
    "solve_gupa",
    "train",
]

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


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
