"""What a trial may do, though its numbers are then likely to mislead."""

import math
from collections.abc import Iterator

from cltheory_core.augmentations.base import Occasional
from cltheory_core.augmentations.contexts import finite_context
from cltheory_core.config import TrialConfig
from cltheory_core.encoders.projector import widest_embedding


def cautions(config: TrialConfig) -> list[str]:
    own = [
        *config.dataset.info.warnings,
        *config.objective.cautions(config.dataset, config.training),
    ]
    if config.objective.d_is_data_dimension or config.encoder.has_free_vectors:
        return own
    return [*own, *_of_dimension(config), *_of_views(config)]


def _of_dimension(config: TrialConfig) -> Iterator[str]:
    data, d = config.dataset.info, config.training.d
    shape = (min(data.widths),) if data.widths else data.shape
    widest = widest_embedding(config.encoder, shape, config.training)
    # A contexture has any number of functions, however few coordinates they are of.
    unlimited = config.studies_contexture and not config.objective.contrastive
    inputs = math.inf if unlimited else math.prod(shape)
    limits = {"of the input": inputs, f"that this {config.encoder.name} encoder can span": widest}
    what, least = min(limits.items(), key=lambda limit: limit[1])
    if d > least:
        yield (
            f"d = {d} is more than the {least} dimensions {what}, so the theory's predictions in "
            "d do not apply"
        )


def _of_views(config: TrialConfig) -> Iterator[str]:
    if context := finite_context(config.augmentations):
        yield f"{context.name}'s views are training samples, so no measurement of views is held out"
    occasional = (stage for stage in config.augmentations if isinstance(stage, Occasional))
    if any(stage.second_probability not in (None, stage.probability) for stage in occasional):
        yield "second_probability makes the two views differ, and single-view metrics use the first"
    if config.training.anchor == "clean":
        yield "training has a clean anchor, but only `allocation` measures such pairs"
    elif not any(stage.is_random for stage in config.augmentations):
        yield "a fixed blur gives two equal views: add noise, or set anchor: clean"
