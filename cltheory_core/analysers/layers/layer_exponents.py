"""Power laws between a layer's spectra, and within each."""

from pydantic import Field

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.layers._moments import (
    PAIRS,
    SIDES,
    LayerAnalyser,
    LayerMoments,
    Matrix,
)
from cltheory_core.analysers.layers._shared import layer_chart, with_means
from cltheory_core.analysers.subject import Subject
from cltheory_core.metrics import ZERO_TO_ONE, Metric
from cltheory_core.part import register
from cltheory_core.theory.layers import decay, power_between

_BETWEEN = {
    f"power_{a}{b}_{side}": (a, b, side, f"{a.upper()} ~ {b.upper()}^p of the {side}puts")
    for side in SIDES
    for a, b in PAIRS
}
_WITHIN: dict[str, tuple[Matrix, tuple[str, ...], str]] = {
    "decay_h_in": ("h", ("in",), "H of the inputs"),
    "decay_g_in": ("g", ("in",), "G of the inputs"),
    "decay_h_out": ("h", ("out",), "H of the outputs"),
    "decay_g_out": ("g", ("out",), "G of the outputs"),
    "decay_z": ("z", SIDES, "Z, which is twice that of W's singular values"),
}


def exponents(layer: LayerMoments, ranks: int) -> dict[str, float]:
    values: dict[str, float] = {}
    whole = {name: side for name, side in layer.sides.items() if side.whole}
    for name, (a, b, side, _) in _BETWEEN.items():
        own = whole.get(side)
        if own and (line := power_between(own.matrices[a], own.eigenpairs[b], ranks)):
            values |= {name: line.slope, f"{name}_r2": line.r2}
    for name, (matrix, sides, _) in _WITHIN.items():
        own = next((whole[side] for side in sides if side in whole), None)
        if own and (line := decay(own.eigenpairs[matrix][0], ranks)):
            values |= {name: -line.slope, f"{name}_r2": line.r2}
    return values


def _with_fit(name: str, meaning: str) -> tuple[Metric, Metric]:
    return Metric(name, meaning), Metric(
        f"{name}_r2", f"R^2 of the log-log fit that gives {name}.", range=ZERO_TO_ONE
    )


@register
class LayerExponents(LayerAnalyser):
    """Power laws between the matrices of `layer_relations`, and the decay of each one's spectrum.

    To fit A ~ B^p (polynomial alignment), A is measured along B's eigenvectors. The exponent p can
    therefore be negative, and is about 0 if the matrices are unrelated. Check each exponent's R^2
    before relying on it. A fit needs three distinct eigenvalues.
    """

    name = "layer_exponents"
    metrics = (
        *(
            m
            for name, (*_, law) in _BETWEEN.items()
            for m in _with_fit(name, f"The exponent p in {law}.")
        ),
        *(
            metric
            for name, (*_, of) in _WITHIN.items()
            for metric in _with_fit(name, f"The exponent a in eigenvalue_k ~ k^-a, for {of}.")
        ),
    )

    ranks: int = Field(32, ge=3, le=16384)
    """Each fit takes up to this many of the top eigenvalues, down to 1e-10 of the largest."""

    def measure(self, subject: Subject) -> Findings:
        layers, notes = self.layers(subject)
        found = [exponents(layer, self.ranks) for layer in layers]
        titles = {name: (law, "p") for name, (*_, law) in _BETWEEN.items()}
        titles |= {
            name: (f"Decay of {of.split(',')[0]}", "a") for name, (*_, of) in _WITHIN.items()
        }
        charts = [c for name, words in titles.items() for c in layer_chart(found, name, *words)]
        return Findings(with_means(found), notes, charts)
