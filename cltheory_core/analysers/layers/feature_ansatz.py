"""The neural feature ansatz: Radhakrishnan, Beaglehole, Pandit and Belkin, Science 2024."""

import math
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from statistics import fmean

import torch
from pydantic import Field
from torch import Tensor, nn

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.layers._shared import (
    FROZEN_BATCH,
    WeightLayer,
    classifier_in,
    is_frozen,
    layer_chart,
    matrix_of,
    numbering,
    output_rows,
    watching,
    with_means,
    written_out,
)
from cltheory_core.analysers.subject import Subject, Unmeasurable
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import COSINE, Law, Metric
from cltheory_core.part import register
from cltheory_core.streams import normal, stream
from cltheory_core.theory.layers import entry_correlation, matrix_power

_NAME, _NULL = "ansatz_correlation", "null_ansatz_correlation"
_PASSES, _ROTATIONS = 16, 4


def gradient_products(
    model: nn.Module, inputs: Iterable[Tensor], generator: torch.Generator, widest: int
) -> dict[str, tuple[Tensor, Tensor | None]]:
    """Each layer's W, and the sum of J'J for the Jacobian J of the model's output in W h.

    A backward pass takes every 16th output, each with a random sign. That is exact for up to 16
    outputs, and unbiased for more. A layer with a side over `widest` gets no sum.
    """
    found: dict[str, tuple[Tensor, Tensor | None]] = {}

    def see(name: str, layer: WeightLayer, _: Tensor, y: Tensor) -> None:
        if name not in found:
            w = matrix_of(layer).double()
            found[name] = w, w.new_zeros(len(w), len(w)) if max(w.shape) <= widest else None

        def add(gradient: Tensor) -> None:
            if (total := found[name][1]) is not None:
                rows = output_rows(layer, gradient).double()
                total.addmm_(rows.T, rows)

        if y.requires_grad:
            y.register_hook(add)

    with torch.enable_grad(), watching(model.requires_grad_(False), see):
        for x in inputs:
            outputs = model((x := x.detach().requires_grad_()).clone())
            if not outputs.requires_grad:
                raise Unmeasurable("the network's output has no gradient in its input")
            signed = outputs * normal(generator, *outputs.shape).sign()
            for first in range(min(_PASSES, signed.shape[1])):
                torch.autograd.grad(signed[:, first::_PASSES].sum(), x, retain_graph=True)
    return found


def correlations(w: Tensor, products: Tensor, power: float) -> dict[str, float]:
    """The AGOP at the layer's input is W' `products` W, so it resembles W'W by construction."""
    if not products.isfinite().all():
        raise Unmeasurable("the network's gradients are not finite")
    gram, generator = w.T @ w, torch.Generator().manual_seed(0)

    def correlation(turned: Tensor) -> float:
        return entry_correlation(gram, matrix_power(turned.T @ products @ turned, power))

    rotations = (
        nn.init.orthogonal_(torch.empty_like(products), generator=generator)
        for _ in range(_ROTATIONS)
    )
    found, null = correlation(w), fmean(correlation(rotation @ w) for rotation in rotations)
    return {_NAME: found, _NULL: null} if math.isfinite(found - null) else {}


@register
class FeatureAnsatz(Analyser):
    """Whether each layer's W'W is proportional to a power of the AGOP at that layer's input.

    The AGOP is the average outer product of the gradient of the network's output, on clean held-out
    samples. That output is the logits if the objective has a classifier, and otherwise the
    embedding. The last layer is left out, because its AGOP is W'W itself. `NAME:layer2` is the
    second layer's value, and the bare name is the mean over the layers.
    """

    name = "feature_ansatz"
    metrics = (
        Metric(
            _NAME,
            "The correlation between the entries of W'W and those of the AGOP to the `power`.",
            Law("its null: the same, with gradients unrelated to W", given_by=_NULL),
            headline=True,
            range=COSINE,
        ),
        Metric(
            _NULL,
            f"{_NAME} if the gradients at the layer's output are rotated at random. It is often "
            "high, because the AGOP contains W.",
            range=COSINE,
        ),
    )

    samples: int = Field(2048, ge=32, le=1 << 22)
    """Number of held-out samples to measure on. A stored data set gives at most its held-out
    split."""
    power: float = Field(0.5, gt=0, le=2)
    """The AGOP's exponent. The ansatz is stated with 1/2 or with 1."""
    widest: int = Field(2048, ge=2, le=16384)
    """A layer with more inputs or outputs than this is left out."""

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        return False

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial("the network")
        head = classifier_in(subject) or nn.Identity()
        model = written_out(nn.Sequential(OrderedDict(network=subject.network, classifier=head)))
        chunks = (x for x, _ in subject.chunks(subject.scored, self.samples, views=0))
        inputs = (x for c in chunks for x in c.split(FROZEN_BATCH if is_frozen(model) else len(c)))
        generator = stream(subject.config.seed, "analysis", subject.device)
        layers = gradient_products(model, inputs, generator, self.widest)
        found = [
            {} if products is None else correlations(w.cpu(), products.cpu(), self.power)
            for w, products in [*layers.values()][:-1]
        ]
        if not any(found):
            raise Unmeasurable("no layer before the last has gradients and fits within `widest`")
        note = numbering({name: w.shape for name, (w, _) in layers.items()})
        left_out = (str(number) for number, one in enumerate([*found, {}], start=1) if not one)
        charts = layer_chart(found, _NAME, "W'W and the AGOP", "correlation", null="its null")
        return Findings(with_means(found), [f"{note}; left out: {', '.join(left_out)}"], charts)
