"""Who has a name that both cltheory and a plug-in want.

A plug-in must keep working when cltheory grows. So the reserved names never change, and every other
built-in part gives way.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from cltheory_core.plugins.package import Fault

if TYPE_CHECKING:
    from cltheory_core.registry import Part

_RESERVED = """
    alignment alignment_bound alignment_plateau barlow_twins blur byol cifar10 cifar100 cnn
    colour_jitter crop digits eta2 fashion_mnist finite_batch finite_batch_rate flip gaussian
    gaussian_channel gaussian_mixture gaussian_model gaussian_projections gaussianity grey infonce
    laplace linear linear_probe mlp ntxent posterior pretrained probe redraw regularised resnet18
    resnet50 sigreg simsiam solarise sparse_binary spectrum stl10 supervised switch_on thin_shell
    uniformity vicreg vje vje_ablations vje_repulsion
"""
RESERVED = frozenset(_RESERVED.split())
"""No plug-in may have one of these names, or a metric of one of these parts."""
_RESERVED_OPTIONS = """
    augmentation_strength d N epochs learning_rate log_points momentum nesterov optimiser precision
    projector projector_depth projector_width schedule steps unseen_classes warmup weight_decay
"""
RESERVED_OPTIONS = frozenset(_RESERVED_OPTIONS.split())
"""No metric may be named as one of these training options. Any other gives up its column."""


def displaced(
    built_in: Iterable[type[Part]], plugged_in: Mapping[str, type[Part]], faults: Sequence[Fault]
) -> Iterator[tuple[str, str]]:
    """The name of each built-in part that gives way, and the reason.

    A faulty plug-in keeps its name too, or its specs would silently run another part.
    """
    from cltheory_core.plugins.rules import shared_metric  # Imports torch.

    owners = {f.part: f.package for f in faults} | {n: p.provider for n, p in plugged_in.items()}
    for part in (part for part in built_in if part.name not in RESERVED):
        if part.name in owners:
            yield part.name, f"{owners[part.name]} has a part of that name"
            continue
        for other in plugged_in.values():
            if metric := shared_metric(part, other):
                yield part.name, f"{other.name} of {other.provider} has a metric {metric} too"
