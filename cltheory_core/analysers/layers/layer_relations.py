"""The six relations of the canonical representation hypothesis: Ziyin et al., arXiv 2410.03006."""

import math
from statistics import fmean

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.layers._moments import PAIRS, SIDES, LayerAnalyser, LayerMoments
from cltheory_core.analysers.layers._shared import layer_chart, with_means
from cltheory_core.analysers.subject import Subject
from cltheory_core.metrics import COSINE, Law, Metric
from cltheory_core.part import register
from cltheory_core.theory.layers import entry_correlation, unrelated_correlation

_RELATIONS = {
    f"relation_{a}{b}_{side}": (a, b, side, f"{a.upper()} and {b.upper()} of the {side}puts")
    for side in SIDES
    for a, b in PAIRS
}


def relations(layer: LayerMoments) -> dict[str, float]:
    values, excesses = dict[str, float](), []
    for name, (a, b, side, _) in _RELATIONS.items():
        pair = layer.sides[side].matrices[a], layer.sides[side].matrices[b]
        found, null = entry_correlation(*pair), unrelated_correlation(*pair)
        if math.isfinite(found - null):
            values |= {name: found, f"null_{name}": null}
            excesses.append(found - null)
    return values | ({"relation_excess": fmean(excesses)} if excesses else {})


@register
class LayerRelations(LayerAnalyser):
    """Whether representations, gradients and weights align, in each linear or convolutional layer.

    A layer computes h_out = W h_in. For both its input and its output, H = E[hh'] and G = E[gg'],
    where g is the gradient of the trial's loss with respect to h. Z is W'W for the input and WW'
    for the output. By default h and g are normalised and centred first. A convolution's h_in is a
    patch. `NAME:layer2` is the second layer's value, and the bare name is the mean over the layers,
    the objective's own heads included.
    """

    name = "layer_relations"
    metrics = (
        Metric(
            "relation_excess",
            "The mean of the six correlations, each minus its null. It is 0 for unrelated "
            "matrices.",
            headline=True,
        ),
        *(
            metric
            for name, (*_, words) in _RELATIONS.items()
            for metric in (
                Metric(
                    name,
                    f"The correlation between the entries of {words}.",
                    Law("its null: the same two matrices, unrelated", given_by=f"null_{name}"),
                    range=COSINE,
                ),
                Metric(
                    f"null_{name}",
                    "The same correlation if one matrix is rotated at random, which leaves only "
                    "what their diagonals contribute.",
                ),
            )
        ),
    )

    def measure(self, subject: Subject) -> Findings:
        layers, notes = self.layers(subject)
        found = [*map(relations, layers)]
        charts = [
            chart
            for name, (*_, words) in _RELATIONS.items()
            for chart in layer_chart(found, name, words, "correlation", null="if unrelated")
        ]
        return Findings(with_means(found), notes, charts)
