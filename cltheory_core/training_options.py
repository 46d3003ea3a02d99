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
    """Dimension of the embedding that the objective shapes, from 2. For `nce`, that of the data."""
    N: int = Field(128, ge=2, le=1 << 20)
    """Number of samples in one evaluation of the loss."""
    micro_batch: int | None = Field(None, ge=2, le=1 << 20)
    """Gradient caching: the network takes this many samples at a time, so memory follows this, and
    the loss is still that of all N. BatchNorm then normalises each chunk by itself."""
    augmentation_strength: float = Field(0.5, ge=0, le=1)
    """From 0 (the identity) to 1 (the strongest). Each augmentation says what it means."""
    steps: int = Field(400, ge=0, le=MOST_STEPS)
    """Number of updates. With 0, the network is only analysed."""
    epochs: float | None = Field(None, gt=0, le=1_000_000)
    """Passes over a stored data set, or over `train_size` samples, in place of `steps`."""
    train_size: int | None = Field(None, ge=2, le=1 << 30)
    """For synthetic data: draw this many samples once for each seed, and train on those alone.
    Left out, every batch is fresh. Analysers always measure fresh samples."""
    whole_batches: bool = False
    """Count an epoch as (training samples // N) steps, which gives a large N fewer samples."""
    samples: int | None = Field(None, ge=1, le=10**15)
    """Samples to train on, in place of `steps`. It is samples / N steps, rounded, so every N sees
    as many to within a batch."""
    optimiser: Literal["adam", "adamw", "sgd", "lars"] = "adam"
    """`adamw` decouples the weight decay. `lars` scales each weight matrix's step to 0.001 of its
    norm, and neither scales nor decays biases and normalisation layers."""
    learning_rate: float = Field(1e-3, gt=0)
    """The optimiser's step size, at its peak. It is not scaled by N: for that, write a formula."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """Of `sgd` and `lars`. For `adam` and `adamw` it is beta1."""
    nesterov: bool = False
    """Whether `sgd` uses Nesterov's momentum."""
    weight_decay: float = Field(0.0, ge=0)
    """As in torch's optimisers, on the network and on the objective's own heads. It leaves
    out biases and normalisation layers."""
    decay_biases: bool = False
    """Decay biases and normalisation layers too. `lars` never does."""
    warmup: float = Field(0.0, ge=0, le=1)
    """Share of the steps over which the learning rate first rises linearly to its peak."""
    schedule: Literal["constant", "cosine"] = "constant"
    """After the warm-up, the learning rate stays, or falls along half a cosine towards 0."""
    projector: Literal[
        "own", "none", "linear", "mlp", "orthogonal", "waterfilling", "pca_whitening"
    ] = "own"
    """What maps the encoder's features to the embedding. `own` is the one that the encoder
    describes. With `none` the features are the embedding, so d must be their number. `mlp` has
    BatchNorm and ReLU after each hidden layer. `orthogonal` is a random orthogonal matrix that is
    not trained. `waterfilling` and `pca_whitening` are linear and solved on the encoder's untrained
    or pretrained features, so the trial takes no steps."""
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
    """Turn colour images into one channel, their luma, before anything else."""
    anchor: Literal["augmented", "clean"] = "augmented"
    """The first view of each training pair. With `clean` it is the sample itself."""
    log_points: int = Field(20, ge=1, le=10_000)
    """Number of evenly spaced points on each training curve."""
    precision: Precision = "float32"
    """Of the network's matrix products and convolutions in training. With `bfloat16` they run under
    autocast. With `tf32` a GPU rounds their operands to 10 bits of mantissa, and a CPU does not.
    The weights, the loss, the optimiser and every analyser stay float32."""

    def fingerprinted(self) -> dict[str, Any]:
        """Only what decides the weights. `steps` holds what another length came to."""
        without_effect = {"log_points", "epochs", "whole_batches", "samples"}
        if not self.weight_decay or self.optimiser == "lars":
            without_effect.add("decay_biases")
        return {n: v for n, v in super().fingerprinted().items() if n not in without_effect}

    def idle(self) -> set[str]:
        idle = set() if self.optimiser == "sgd" and self.momentum else {"nesterov"}
        return idle | (set() if self.projector == "mlp" else {"projector_width", "projector_depth"})
