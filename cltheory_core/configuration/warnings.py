"""What a trial may do, though its numbers are then likely to mislead."""

from __future__ import annotations

import math
from collections.abc import Iterator

from cltheory_core.analysers.contexture._singular_functions import ContextureAnalyser
from cltheory_core.augmentations.contexts import finite_context
from cltheory_core.augmentations.low_pass import LowPass
from cltheory_core.config import TrialConfig
from cltheory_core.data.synthetic.base import KnownDensity
from cltheory_core.encoders.projector import widest_embedding
from cltheory_core.objectives.contrastive import Contrastive
from cltheory_core.objectives.nce.objective import Nce

_SAMPLES_PER_PARAMETER = 5


def cautions(config: TrialConfig) -> list[str]:
    if isinstance(config.objective, Nce):
        return [*_of_density(config, config.objective)]
    return [*_of_dimension(config), *_of_views(config)]


def _of_density(config: TrialConfig, nce: Nce) -> Iterator[str]:
    if nce.noise_scale < 1:
        yield "at a noise_scale under 1, the noise misses the outer part of the data's support"
    elif nce.noise == "uniform" and isinstance(config.dataset, KnownDensity):
        yield f"uniform noise fills a box, so misses part of {config.dataset.label}'s support"
    d, n = config.training.d, config.training.N
    count = 1 + (d * (d + 1) // 2 if nce.energy == "gaussian" else d * d)
    if nce.energy != "neural" and n * min(1, nce.noise_ratio) < _SAMPLES_PER_PARAMETER * count:
        yield f"the samples are few for {count} parameters, so an estimate may not exist: raise N"
    if nce.energy != "neural" and not getattr(config.dataset, "standardise", True):
        yield f"the {nce.energy} energy has mean 0, and without `standardise` the data may not"
    if config.training.weight_decay:
        yield "weight decay pulls the log-normaliser towards 0, so the model cannot normalise"


def _of_dimension(config: TrialConfig) -> Iterator[str]:
    shape, d = config.dataset.info.shape, config.training.d
    widest = widest_embedding(config.encoder, shape, config.training)
    # A contexture has any number of functions, however few coordinates they are of.
    laws_in_d = isinstance(config.objective, Contrastive)
    unlimited = ContextureAnalyser.is_usual([config]) and not laws_in_d
    inputs = math.inf if unlimited else math.prod(shape)
    limits = {"of the input": inputs, f"that this {config.encoder.name} encoder can span": widest}
    what, least = min(limits.items(), key=lambda limit: limit[1])
    if d > least:
        yield f"d = {d} is more than the {least} dimensions {what}, so the laws in d do not apply"


def _of_views(config: TrialConfig) -> Iterator[str]:
    if context := finite_context(config.augmentations):
        yield f"{context.name}'s views are training samples, so no measurement of views is held out"
    if config.training.anchor == "clean":
        yield "training has a clean anchor, but only `allocation` measures such pairs"
    elif all(isinstance(stage, LowPass) for stage in config.augmentations):
        yield "a fixed blur gives two equal views: add noise, or set anchor: clean"
