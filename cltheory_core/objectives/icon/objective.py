"""One KL loss for many methods (I-Con): Alshammari et al., arXiv 2504.16929."""

import math
from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor, nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.objectives.base import BatchRecipe, Cost, Directional, Learner
from cltheory_core.objectives.icon.learner import Divergence, IconLearner, kernel_variance
from cltheory_core.objectives.icon.presets import (
    FIXED,
    OF_VIEWS,
    PRESETS,
    WITH_SELF,
    P,
    Preset,
    Q,
    mismatch,
)
from cltheory_core.part import register
from cltheory_core.problems import Problem
from cltheory_core.theory import icon as laws
from cltheory_core.training_options import Training

_MOST_SAMPLES = 16384
_BANDWIDTHS: dict[Q, float] = {"orthonormal": 10, "inputs": 0.2, "spectral": 0.4}


@register
class Icon(Directional):
    """I-Con: the mean over points i of KL(p(.|i) || q(.|i)).

    p and q are the target and the learned distribution over i's neighbours in the batch. If p is
    `positives`, `same_class` or `label`, the points are two views of each sample. Otherwise they
    are the clean samples, and the trial has no augmentation. In UMAP each pair of points has its
    own Bernoulli distribution, and point i's KL is the sum over its pairs.
    """

    name = "icon"
    meaning_of_d = "the dimension of the embedding. With `clusters` it is the number of clusters"
    meaning_of_n = "the number of samples in a batch, among which neighbours are sought"
    varies_in_pack = frozenset({"temperature"})
    sets_loss_scale = (
        "preset",
        "p",
        "q",
        "debias",
        "perplexity",
        "k",
        "bandwidth",
        "joint",
        "min_dist",
    )

    preset: Preset = "infonce"
    """The method, which sets both p and q. `pca` needs the linear encoder, which is then the
    default."""
    p: P = "preset"
    """Overrides the preset's target distribution. It is uniform on the other view (`positives`),
    the points of the same class (`same_class`), the class itself (`label`), the point itself
    (`identity`) or its k nearest `neighbours`. `gaussian` is a Gaussian kernel on the inputs.
    `clusters` is the probability of sharing a cluster, where softmax(z) assigns a point to
    clusters. `fuzzy` is UMAP's graph of k neighbours."""
    q: Q = "preset"
    """Overrides the preset's learned distribution. `cosine` is a softmax of cosine similarities,
    and `prototypes` is a softmax over class prototypes. `gaussian` and `cauchy` are kernels on z,
    and `orthonormal` is a Gaussian kernel on orthonormal linear features. `clusters` is the
    probability of sharing a cluster. `inputs` and `spectral` are fixed Gaussian kernels on the
    inputs and on their spectral embedding. `umap` is the kernel 1/(1 + a distance^2b)."""
    debias: float = Field(0.0, ge=0, lt=1)
    """The weight of the uniform distribution that is mixed into p."""
    temperature: float = Field(0.5, gt=0)
    """Divides the cosine similarities."""
    perplexity: float = Field(30.0, gt=1)
    """Sets the width of each point's Gaussian p."""
    k: int = Field(10, ge=2)
    """Number of neighbours in the batch, for p or for the spectral graph. In clustering and in
    UMAP, the point itself counts as one."""
    min_dist: float = Field(0.1, ge=0, le=1)
    """For UMAP: the distance in z up to which the kernel stays near 1. It sets a and b."""
    bandwidth: float | None = Field(None, ge=1e-3, le=100)
    """The width of an `orthonormal`, `inputs` or `spectral` q, as a fraction of the root mean
    square distance between the inputs (for `spectral`, between their spectral embeddings). The
    defaults are 10, 0.2 and 0.4 respectively."""
    joint: bool = False
    """For a `gaussian` or `cauchy` q: make p symmetric, and normalise over all pairs and not by
    row. With the `tsne` preset that is van der Maaten and Hinton's loss."""
    fixed_batch: bool = False
    """Train on the same N clean samples at every step. A `spectral` q always does."""

    @property
    def sides(self) -> tuple[P, Q]:
        p, q = PRESETS[self.preset]
        return p if self.p == "preset" else self.p, q if self.q == "preset" else self.q

    @property
    def clusters(self) -> bool:
        """Whether the largest coordinate of z is a sample's cluster."""
        return "clusters" in self.sides

    def compares_cosines(self) -> bool:
        return self.sides[1] == "cosine"

    def idle(self) -> set[str]:
        p, q = self.sides
        used = {
            "preset": "preset" in (self.p, self.q),
            "temperature": q == "cosine",
            "perplexity": p == "gaussian",
            "k": p in ("neighbours", "fuzzy") or q == "spectral",
            "min_dist": q == "umap",
            "bandwidth": q in _BANDWIDTHS,
            "joint": q in ("gaussian", "cauchy"),
            "fixed_batch": p not in OF_VIEWS and q != "spectral",
        }
        return {option for option, has_effect in used.items() if not has_effect}

    def capturable(self) -> bool:
        return self.sides[1] != "orthonormal"  # A large solve goes to MAGMA, which waits.

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        divergence = Divergence(
            *self.sides, self.debias, self._bandwidth, self.joint, self.min_dist
        )
        return IconLearner(network, d, data.classes or 0, divergence, self.temperature)

    def batch_recipe(self) -> BatchRecipe:
        p, q = self.sides
        if p in OF_VIEWS:
            return BatchRecipe()
        return BatchRecipe(views=False, fixed=self.fixed_batch or q == "spectral", passes=1)

    def trial_defaults(self) -> Mapping[str, str | float]:
        return {"encoder": "linear"} if self.sides[1] == "orthonormal" else {}

    def batch_side_input(
        self, x: Tensor, standardise: nn.Module, d: int, generator: torch.Generator
    ) -> Tensor | None:
        """p, or the log of q, if the inputs alone fix it."""
        p, q = self.sides
        if p not in ("gaussian", "neighbours", "fuzzy") and q not in FIXED:
            return None
        points = standardise(x).flatten(1)
        if p == "fuzzy":
            return laws.fuzzy_neighbours(points, self.k)
        allowed = laws.candidates(len(x), x.device, with_self=q in WITH_SELF)
        distances = laws.squared_distances(points)
        if p == "gaussian":
            return laws.at_perplexity(distances, self.perplexity, allowed)
        if p == "neighbours":
            return laws.nearest(distances, self.k, allowed)
        if q == "spectral":
            points = laws.spectral_embedding(laws.nearest(distances, self.k, allowed), d)
            distances = laws.squared_distances(points)
        return laws.log_law(distances / (-2 * kernel_variance(points, self._bandwidth)), allowed)

    def needs(self, data: DataInfo) -> str | None:
        labelled = self.sides[0] in ("same_class", "label")
        return data.lack_of_labels() if labelled else None

    def conflicts(self, n: int, d: int) -> list[Problem]:
        (p, q), used = self.sides, {"k", "perplexity"} - self.idle()
        if rule := mismatch(p, q):
            field = "icon.p" if self.q == "preset" else "icon.q"
            return [Problem(field, f"p = {p} does not go with q = {q}", rule)]
        if n > _MOST_SAMPLES:
            return [Problem("N", "icon holds every pair", f"use at most {_MOST_SAMPLES:,}")]
        if self.clusters and d > n:
            return [Problem("d", f"{d} clusters are more than the N = {n} samples", "use fewer")]
        return [
            Problem(f"icon.{option}", f"{count:g} is too many for N = {n}", "keep it under N - 1")
            for option in used
            if (count := getattr(self, option)) >= n - 1
        ]

    def network_conflicts(
        self, encoder: Encoder, training: Training, data: DataInfo
    ) -> list[Problem]:
        if self.sides[1] != "orthonormal":
            return []
        if encoder.name != "linear" or training.projector not in ("own", "none"):
            return [Problem("encoder", "orthonormal features are linear", "use linear alone")]
        if training.d > (inputs := math.prod(data.shape)):
            cause = f"{inputs} inputs have no {training.d} orthonormal features"
            return [Problem("d", cause, f"use at most {inputs}")]
        return []

    def cost(self, n: int, d: int) -> Cost:
        pairs = round(self.batch_recipe().passes * n) ** 2
        return Cost(floats=10 * pairs, products=pairs * (d + 100))

    @property
    def _bandwidth(self) -> float:
        return self.bandwidth or _BANDWIDTHS.get(self.sides[1], 1)
