"""The devices to test on, and trials that between them use every registered part."""

import typing
from importlib.util import find_spec

import numpy as np
import pytest

from cltheory_core import InvalidInput, configure
from cltheory_core.data.arrays import Arrays
from cltheory_core.data.public.base import PublicDataset
from cltheory_core.objectives.icon.objective import Icon
from cltheory_core.objectives.icon.presets import PRESETS, mismatch
from cltheory_core.parameter_names import PART_PARAMETERS
from cltheory_core.part import Part
from cltheory_core.registry import parts

# Public data sets would be downloaded. Once read, they are arrays like any upload.
PARTS = {name: part for name, part in parts(Part).items() if not issubclass(part, PublicDataset)}
DEVICES = ["cpu", "cuda"]


def _uploads():
    random = np.random.default_rng(0)
    photos, y = random.integers(256, size=(160, 8, 8, 3), dtype=np.uint8), np.arange(160) % 3
    table = random.standard_normal((160, 6), dtype=np.float32)
    return {
        "photos": Arrays(photos[:96], photos[96:], y[:96], y[96:]),
        "table": Arrays(table[:96], table[96:]),
    }


UPLOADS = _uploads()


def _lacks_timm(parameters):
    return parameters.get("encoder") == "pretrained" and not find_spec("timm")


def pack(parameters, size):
    """Members that differ in seed, and in strength if they have views."""
    if _lacks_timm(parameters):
        pytest.skip("timm is not installed")
    small = {"d": 4, "N": 40, "steps": 4, "log_points": 2} | parameters
    views = configure(small, datasets=UPLOADS).has_views
    return [
        configure(
            small | {"augmentation_strength": views * (0.3 + row % 7 / 10)},
            seed=row // 2 if views else row,
            datasets=UPLOADS,
        )
        for row in range(size)
    ]


def sizes(parameters):
    """Of the packs that would take steps on a GPU. A solved encoder takes none."""
    if _lacks_timm(parameters):
        return (1,)  # Its tests are then collected, and count as skipped.
    (config,) = pack(parameters, 1)
    if not config.training.steps:
        return ()
    return (1, 3) if config.packable("cuda") else (1,)


def choices(part):
    """No options, and then each other value of each option that picks a code path."""
    yield {}
    for option, field in part.model_fields.items():
        named = typing.get_origin(field.annotation) is typing.Literal
        values = typing.get_args(field.annotation) if named else ()
        for value in (False, True) if field.annotation is bool else values:
            if value != field.default:
                yield {option: value}


def _on_data_that_suits(parameters):
    if _lacks_timm(parameters):
        return {"dataset": "photos"} | parameters
    if parameters.get("encoder") == "waterfilling":
        parameters = parameters | {"objective": "gupa"}
    for dataset in ["gaussian", *UPLOADS, *PARTS]:
        try:
            pack({"dataset": dataset} | parameters, 1)
        except InvalidInput:
            continue
        return {"dataset": dataset} | parameters
    return parameters  # Its tests then fail, and say why.


def _partners(options):
    """What one of icon's options needs beside it."""
    ((option, value),) = options.items()
    if option in ("p", "q") and not mismatch(*Icon(**options).sides):
        return {}
    if option in ("p", "q"):
        return {
            "preset": next(name for name, sides in PRESETS.items() if value == sides[option == "q"])
        }
    return {"preset": "tsne"} if option in ("joint", "fixed_batch") else {}


def _trials():
    yield from ({"dataset": name} for name in UPLOADS)
    yield {"dataset": "photos", "greyscale": True, "anchor": "clean"}
    yield {"dataset": "photos", "augmentation": "blur+solarise", "blur.second_probability": 0.1}
    yield {"dataset": "gaussian_mixture", "train_size": 100, "projector": "orthogonal"}
    yield {"gaussian_channel.scales": "0.5+1"}
    yield {"dataset": "photos", "objective": "supervised", "supervised.collapse_weight": 1}
    yield {"dataset": "photos", "objective": "icon", "icon.debias": 0.2}
    for name, part in PARTS.items():
        if part.kind in PART_PARAMETERS:
            for options in choices(part):
                both = options | (_partners(options) if name == "icon" and options else {})
                spelled = {f"{name}.{option}": value for option, value in both.items()}
                yield _on_data_that_suits({part.kind: name} | spelled)


def label(parameters):
    return "-".join(map(str, parameters.values()))


TRIALS = list(_trials())
