"""The law that a measured value may be held against."""

from __future__ import annotations

from cltheory_core.configuration.analysers import metric_named
from cltheory_core.metrics import Law, Layer, on_layer, split_layer


def law_of(metric: str, selected: Layer | None = None) -> Law | None:
    """`selected` is the layer that a query chose. A variant has its own setting, so has no law.

    The features' width is not d. So away from its own layer a law has no curve in d and no
    exponents, and keeps only the null or bound that was measured beside the value.
    """
    (name, named), (definition, _) = split_layer(metric), metric_named(metric)
    law, layer = definition.law, named or selected or definition.layer
    if law is None or name != definition.name:
        return None
    if layer == definition.layer:
        return law
    if (beside := definition.reference) is None:
        return None
    return Law(f"{law.statement}, at the width of the {layer}", given_by=on_layer(beside, named))
