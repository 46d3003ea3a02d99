"""The training loop's own options. Reading them imports no torch."""

from typing import Literal, TypeAlias

from pydantic import Field

from cltheory_core.registry import Options

Precision: TypeAlias = Literal["float32", "bfloat16"]


class Training(Options):
    """The parameters that belong to no part."""

    d: int = Field(32, ge=2, le=65536)
    """Dimension of the embedding that the objective shapes."""
    N: int = Field(128, ge=2, le=1 << 20)
    """Number of samples in one evaluation of the loss."""
    augmentation_strength: float = Field(0.5, ge=0, le=1)
    """From 0 (the identity) to 1 (the strongest). Each augmentation says what it means."""
    steps: int = Field(400, ge=1, le=1_000_000_000)
    """Number of updates."""
    learning_rate: float = Field(1e-3, gt=0)
    """Adam's step size, constant throughout."""
    log_points: int = Field(20, ge=1, le=10_000)
    """Number of evenly spaced points on each training curve."""
    precision: Precision = "float32"
    """Of the network's matrix products and convolutions in training. With `bfloat16` they run under
    autocast, while the weights, the loss, Adam and every analyser stay float32."""
