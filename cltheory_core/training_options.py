"""The training loop's own options. Reading them imports no torch."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, TypeAlias

from pydantic import Field

from cltheory_core.part import Options

Precision: TypeAlias = Literal["float32", "tf32", "bfloat16"]
MOST_STEPS = 1_000_000_000
LENGTHS = ("epochs", "samples")
"""What a spec may give in place of `steps`."""


class Training(Options):
    """The parameters that belong to no part."""

    former_defaults: ClassVar[Mapping[str, Any]] = {"whole_batches": True, "decay_biases": True}

    d: int = Field(32, ge=1, le=65536)
    """Dimension of the embedding, which must be at least 2. For `nce`, the dimension of the
    data."""
    N: int = Field(128, ge=2, le=1 << 20)
    """Batch size: the number of samples in one evaluation of the loss."""
    micro_batch: int | None = Field(None, ge=2, le=1 << 20)
    """Turns on gradient caching. The network takes this many samples at a time, which sets its
    memory use, while the loss still covers all N. BatchNorm then normalises each chunk
    separately."""
    augmentation_strength: float = Field(0.5, ge=0, le=1)
    """Scales every augmentation, from 0 (no change) to 1 (the strongest). Each augmentation defines
    its own scale."""
    steps: int = Field(400, ge=0, le=MOST_STEPS)
    """Number of optimiser steps. With 0, the network is only analysed."""
    epochs: float | None = Field(None, gt=0, le=1_000_000)
    """Number of passes over a stored data set, or over `train_size` samples. It replaces
    `steps`."""
    train_size: int | None = Field(None, ge=2, le=1 << 30)
    """For synthetic data: draw this many samples once for each seed, and train on those alone. By
    default, every batch is newly drawn. Analysers always measure fresh samples."""
    whole_batches: bool = False
    """Count an epoch as (training samples // N) steps, as if the last partial batch were dropped. A
    large N then sees fewer samples."""
    samples: int | None = Field(None, ge=1, le=10**15)
    """Total number of samples to train on. It replaces `steps` with samples / N, rounded, so every
    N sees the same number of samples to within one batch."""
    optimiser: Literal["adam", "adamw", "sgd", "lars"] = "adam"
    """`adamw` decouples the weight decay. `lars` scales each weight matrix's step to 0.001 of that
    matrix's norm, and neither scales nor decays biases and normalisation layers."""
    learning_rate: float = Field(1e-3, gt=0)
    """The peak learning rate. It is not scaled with N unless you write it as a formula of N."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """The momentum of `sgd` and `lars`. For `adam` and `adamw` it is beta1."""
    nesterov: bool = False
    """Whether `sgd` uses Nesterov's momentum."""
    weight_decay: float = Field(0.0, ge=0)
    """Weight decay as in torch's optimisers, applied to the network and the objective's own heads.
    Biases and normalisation layers are exempt unless `decay_biases` is set."""
    decay_biases: bool = False
    """Decay biases and normalisation layers too. `lars` never does."""
    warmup: float = Field(0.0, ge=0, le=1)
    """Fraction of the steps over which the learning rate first rises linearly to its peak."""
    schedule: Literal["constant", "cosine"] = "constant"
    """After the warm-up, the learning rate stays constant, or falls along half a cosine towards
    0."""
    projector: Literal[
        "own", "none", "linear", "mlp", "orthogonal", "waterfilling", "pca_whitening"
    ] = "own"
    """The head that maps the encoder's features to the embedding. `own` is the encoder's default
    projector. With `none` the features are the embedding, so d must equal the number of features.
    `mlp` has BatchNorm and ReLU after each hidden layer. `orthogonal` is a random orthogonal matrix
    that is not trained. `waterfilling` and `pca_whitening` are linear heads that are solved in
    closed form on the encoder's untrained or pretrained features, so the trial takes no training
    steps."""
    projector_width: int = Field(2048, ge=1, le=65536)
    """Units in each hidden layer of the `mlp` projector."""
    projector_depth: int = Field(1, ge=1, le=16)
    """Number of hidden layers of the `mlp` projector."""
    unseen_classes: str = Field(
        "", pattern=r"^(\d+(-\d+)?(\+\d+(-\d+)?)*)?$", coerce_numbers_to_str=True
    )
    """Classes that are kept out of training and of every measurement, to serve as outliers: `9`,
    `8+9` or `1-9`. Classes count from 0, in the sorted order of their labels."""
    greyscale: bool = False
    """Convert colour images to one grey channel (their luma) before any other processing."""
    anchor: Literal["augmented", "clean"] = "augmented"
    """The first view of each training pair. With `clean` it is the sample itself."""
    log_points: int = Field(20, ge=1, le=10_000)
    """Number of evenly spaced points on each training curve."""
    precision: Precision = "float32"
    """The precision of the network's matrix products and convolutions in training. With `bfloat16`
    they run under autocast. With `tf32` a GPU rounds their operands to 10 bits of mantissa, and a
    CPU is unaffected. The weights, the loss, the optimiser and every analyser stay float32."""

    def fingerprinted(self) -> dict[str, Any]:
        """Only what decides the weights. `steps` holds what another length came to."""
        without_effect = {"log_points", "epochs", "whole_batches", "samples"}
        if not self.weight_decay or self.optimiser == "lars":
            without_effect.add("decay_biases")
        return {n: v for n, v in super().fingerprinted().items() if n not in without_effect}

    def idle(self) -> set[str]:
        idle = set() if self.optimiser == "sgd" and self.momentum else {"nesterov"}
        return idle | (set() if self.projector == "mlp" else {"projector_width", "projector_depth"})
