"""H = E[hh'], G = E[gg'] and Z = W'W or WW', on both sides of every weight layer."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from pydantic import Field
from torch import Tensor, nn

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.layers._held_out_loss import LARGEST_BATCH, HeldOutLoss
from cltheory_core.analysers.layers._shared import (
    FROZEN_BATCH,
    WeightLayer,
    input_rows,
    is_frozen,
    matrix_of,
    numbering,
    output_rows,
    own_modules,
    watching,
)
from cltheory_core.analysers.subject import Subject, Unmeasurable
from cltheory_core.data.splitting import fixed_order
from cltheory_core.notes import Note
from cltheory_core.passes import per_pass
from cltheory_core.theory.layers import eigenpairs

Matrix: TypeAlias = Literal["h", "g", "z"]
SIDES = ("in", "out")
PAIRS: tuple[tuple[Matrix, Matrix], ...] = (("h", "g"), ("h", "z"), ("g", "z"))
_VALUES_PER_PASS = 1 << 20
_ROUNDING = 1e-10


@dataclass(frozen=True)
class SideMoments:
    """In float64 on the CPU. G is up to a factor."""

    matrices: dict[Matrix, Tensor]
    whole: bool
    """False if they are of only some of the side's coordinates."""

    @functools.cached_property
    def eigenpairs(self) -> dict[Matrix, tuple[Tensor, Tensor]]:
        return {name: eigenpairs(matrix) for name, matrix in self.matrices.items()}


@dataclass(frozen=True)
class LayerMoments:
    name: str
    shape: tuple[int, int]
    """Of W: outputs, and inputs."""
    rows: int
    """Samples, times views, times positions."""
    sides: dict[str, SideMoments]


class _Moment:
    """E[vv'] on some of v's coordinates, or with `normalise` the covariance of v/|v|."""

    def __init__(self, kept: Tensor, normalise: bool) -> None:
        self._kept, self._normalise, self._count = kept, normalise, 0
        self._sum = kept.new_zeros(len(kept), dtype=torch.double)
        self._products = self._sum.diag()

    def add(self, rows: Tensor) -> None:
        rows = rows.double()
        if self._normalise:  # A row of zeros has no direction, and is left out.
            rows = rows[rows.any(dim=1)]
            rows = rows / rows.norm(dim=1, keepdim=True)
        rows = rows[:, self._kept]
        self._count += len(rows)
        self._sum += rows.sum(dim=0)
        self._products += rows.T @ rows

    def matrix(self) -> Tensor:
        mean, second = (total.cpu() / max(1, self._count) for total in (self._sum, self._products))
        if not self._normalise:
            return second
        covariance = second - mean.outer(mean)
        return covariance * (covariance.trace() > _ROUNDING * second.trace())


class _Sums:
    """h_out = W h_in leaves out the bias, and g_in = W' g_out is the gradient through W alone."""

    def __init__(self, layer: WeightLayer, widest: int, normalise: bool) -> None:
        self._layer, self._w, self.rows = layer, matrix_of(layer), 0
        outputs, inputs = (
            torch.from_numpy(fixed_order(width)[:widest]).sort().values.to(self._w.device)
            for width in self._w.shape
        )
        self._kept = {"in": inputs, "out": outputs}
        self._sums = {
            (matrix, side): _Moment(kept, normalise)
            for matrix in "hg"
            for side, kept in self._kept.items()
        }

    def add_input(self, x: Tensor) -> None:
        values = per_pass(_VALUES_PER_PASS, x.device)
        for some in x.split(max(1, values // x[0].numel())) if x.ndim > 1 else [x]:
            h = input_rows(self._layer, some)
            self.rows += len(h)
            self._sums["h", "in"].add(h)
            self._sums["h", "out"].add(h @ self._w.T)

    def add_gradient(self, gradient: Tensor) -> None:
        rows = output_rows(self._layer, gradient).to(self._w.dtype)
        for g in rows.split(max(1, 8 * _VALUES_PER_PASS // max(self._w.shape))):
            self._sums["g", "out"].add(g)
            self._sums["g", "in"].add(g @ self._w)

    def moments(self, name: str) -> LayerMoments:
        w, sides = self._w.double(), {}
        for side, own in (("in", w.T), ("out", w)):
            kept = own[self._kept[side]]
            matrices: dict[Matrix, Tensor] = {
                "h": self._sums["h", side].matrix(),
                "g": self._sums["g", side].matrix(),
                "z": (kept @ kept.T).cpu(),
            }
            if not all(matrix.isfinite().all() for matrix in matrices.values()):
                raise Unmeasurable(f"the gradients or the inputs of {name} are not finite")
            sides[side] = SideMoments(matrices, whole=len(kept) == len(own))
        return LayerMoments(name, (w.shape[0], w.shape[1]), self.rows, sides)


def layer_moments(loss: HeldOutLoss, widest: int, normalise: bool) -> list[LayerMoments]:
    """In the order in which the layers run, the objective's own heads included."""
    sums: dict[str, _Sums] = {}

    def see(name: str, layer: WeightLayer, x: Tensor, y: Tensor) -> None:
        if name not in sums:
            sums[name] = _Sums(layer, widest, normalise)
        sums[name].add_input(x.detach())
        if y.requires_grad:
            y.register_hook(sums[name].add_gradient)

    loss.learner.network.requires_grad_(True)  # A frozen backbone has gradients too.
    with torch.enable_grad(), watching(loss.learner, see):
        for term, share in loss.terms():
            (share * term).backward()
    if not sums:
        raise Unmeasurable("the network has no linear or convolutional layer")
    return [own.moments(name) for name, own in sums.items()]


class LayerAnalyser(Analyser):
    """One that differentiates the trial's own loss. It runs only where a spec names it."""

    suits_densities = True
    of_each_tower = False

    widest: int = Field(2048, ge=2, le=16384)
    """If a layer's input or output has more coordinates than this, a random subset of this size is
    used. Its correlations are then estimates, and its spectra are withheld."""
    normalise: bool = True
    """Scale each h and g to unit length and centre them, as Ziyin et al. do. Otherwise H and G are
    raw second moments, which a large mean or a few large gradients can dominate."""

    @classmethod
    def is_usual(cls, configs: object) -> bool:
        return False

    def layers(self, subject: Subject) -> tuple[list[LayerMoments], list[Note | str]]:
        """And the notes that a reader of their figures needs."""
        subject = subject.in_trial("the network")

        def work() -> tuple[list[LayerMoments], list[str]]:
            most = FROZEN_BATCH if is_frozen(subject.network) else LARGEST_BATCH
            loss = HeldOutLoss(subject, count, most)
            layers = layer_moments(loss, self.widest, self.normalise)
            return layers, [*_notes(layers, loss.learner, self.widest), *loss.notes()]

        count = self.available(subject.config)
        key = "layer moments", subject.scored, count, self.widest, self.normalise
        layers, notes = subject.once(key, work)
        return layers, [*notes]


def _notes(layers: list[LayerMoments], learner: nn.Module, widest: int) -> Iterator[str]:
    numbered = dict(enumerate(layers, start=1))
    yield numbering({one.name: one.shape for one in layers})
    cut = [n for n, one in numbered.items() if not all(s.whole for s in one.sides.values())]
    if cut:
        yield (
            f"layer {', '.join(map(str, cut))}: a side is wider than `widest`, so its correlations "
            f"are of {widest} coordinates, and it has no spectra"
        )
    seen = {layer.name for layer in layers}
    unseen = [
        name.removeprefix("network.")
        for name, one in own_modules(learner).items()
        for kind, weight in one.named_parameters(recurse=False)
        if name not in seen and kind.endswith("weight") and weight.ndim > 1
    ]
    if unseen:
        yield f"left out, as not run by Linear or Conv2d: {', '.join(dict.fromkeys(unseen))}"
