"""The values with which trials ran before an option existed. Migrations and bundles share them."""

from collections.abc import Mapping
from typing import Any

_TWO_VIEWS = {"views": 2, "small_views": 0, "small_side": 0.5, "small_area": 0.4}


def with_options_of_0009(parameters: Mapping[str, Any]) -> dict[str, Any]:
    ours = parameters.get("objective") == "sigreg" and "sigreg.package" not in parameters
    views = {f"sigreg.{option}": value for option, value in _TWO_VIEWS.items() if ours}
    return {**parameters, "micro_batch": None, **views}


_PARTS_OF_0010: dict[str, dict[str, Any]] = {
    "linear": {"linear.bias": False},
    "blur": {"blur.second_probability": None},
    "solarise": {"solarise.second_probability": None},
    "icon": {"icon.min_dist": 0.1},
}
_RAW = {
    name: {"normalise": False}
    for name in ("layer_relations", "layer_exponents", "spectral_cosines")
}
_ANALYSERS_OF_0010: dict[str, dict[str, Any]] = {"gaussianity": {"dataset": ""}, **_RAW}


def trial_of_0010(trial: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that change. `exact_span` has gained a metric, so stored runs of it lack one."""
    p, analysers, later = trial["parameters"], trial["analysers"], {"train_size": None}
    for part in "+".join(str(p.get(k)) for k in ("encoder", "objective", "augmentation")).split(
        "+"
    ):
        later |= {} if f"{part}.package" in p else _PARTS_OF_0010.get(part, {})
    lacking = {"exact_span"} & analysers.keys() if trial["state"] == "finished" else set()
    return {
        "parameters": p | later,
        "analysers": analysers_of_0010(analysers),
        "incomplete": sorted({*trial["incomplete"], *lacking}),
    }


def analysers_of_0010(analysers: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: options if "package" in options else options | _ANALYSERS_OF_0010.get(name, {})
        for name, options in analysers.items()
    }


def definition_of_0010(definition: Mapping[str, Any]) -> dict[str, Any]:
    """A sweep that measured raw second moments goes on so when it is extended."""
    written = definition.get("analysers") or []
    named = {
        name.strip().lower(): options or {}
        for entry in (written if isinstance(written, list) else [written])
        for name, options in (entry if isinstance(entry, dict) else {str(entry): None}).items()
    }
    raw = {name: named[name] | _RAW[name] for name in named.keys() & _RAW.keys()}
    return {**definition, "analysers": named | raw} if raw else {**definition}
