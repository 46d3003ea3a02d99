"""What a plug-in's part must be, so that the catalog, the store and every query can take it."""

import inspect
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from cltheory_core.analysers.base import Analyser
from cltheory_core.augmentations.base import Augmentation
from cltheory_core.data.base import Dataset
from cltheory_core.encoders.base import Encoder
from cltheory_core.metrics import Goal, Law, Layer, Metric
from cltheory_core.objectives.base import Objective
from cltheory_core.parameter_names import ALIASES, AXES, PART_PARAMETERS
from cltheory_core.part import Kind, Part
from cltheory_core.plugins.package import PACKAGE, Package
from cltheory_core.training import convergence
from cltheory_core.training_options import Training

_WORD = "[a-z][a-z0-9_]{0,63}"
_PREFIXES = {*get_args(Kind), "uploaded", "train", "control"}
_COLUMNS = (
    "trial_id sweep_id sweep_name sweep_notes state seed data_hash numerics_version fingerprint "
    "reused_from samples_seen"
)
_QUERY_OPTIONS = (
    "sweep step layer format range predict floor best_over best_by metric by goal between baseline"
)
_NOT_METRICS = {
    *f"{_COLUMNS} {_QUERY_OPTIONS}".split(),
    *(*Training.model_fields, *AXES, *ALIASES, *PART_PARAMETERS),
    *(metric.name for metric in convergence.METRICS),
}
_SCALARS = ("integer", "number", "string", "boolean")


class Unfit(Exception):
    """The message says what the part's author must change."""


def check_name(name: str, built_in: Mapping[str, type[Part]], rivals: Sequence[Package]) -> None:
    if not re.fullmatch(_WORD, name):
        raise Unfit("its name must be lower-case letters, digits and underscores")
    if name in built_in or name in _PREFIXES:
        owner = f"cltheory's own {built_in[name].kind} {name}" if name in built_in else "cltheory"
        raise Unfit(f"{owner} has that name: rename the plug-in's entry point, or the class")
    if rivals:
        raise Unfit(f"{rivals[0]} has a part of that name too")


def check_class(part: Any, *, documented: bool = True) -> type[Part]:
    """A part that is no package's need not be `documented`."""
    kinds = (Objective, Encoder, Dataset, Augmentation, Analyser)
    if not (isinstance(part, type) and issubclass(part, kinds)):
        raise Unfit("it is no class of objective, encoder, data set, augmentation or analyser")
    declared = {"objective": ("meaning_of_d", "meaning_of_n"), "analyser": ("metrics",)}
    missing = [name for name in declared.get(part.kind, ()) if not hasattr(part, name)]
    if missing := sorted(part.__abstractmethods__) + missing:
        raise Unfit(f"it does not define {' or '.join(missing)}")
    if documented and not inspect.cleandoc(part.__doc__ or ""):
        raise Unfit("it has no docstring, which is its meaning in the catalog")
    listed = isinstance(part.claims, tuple | list)
    if not (listed and all(isinstance(claim, Mapping) for claim in part.claims)):
        raise Unfit("its claims are not a tuple of mappings, each written as in a spec")
    _check_options(part, documented)
    return part


def _check_options(part: type[Part], documented: bool) -> None:
    # An objective's option that is named as an axis is stored under that bare name.
    taken = {PACKAGE, *(set(AXES) - {"temperature"} if part.kind == "objective" else ())}
    types = (*_SCALARS, "array") if part.kind == "analyser" else _SCALARS
    schemas = part.model_json_schema()["properties"]
    for name, field in part.model_fields.items():
        if name in taken:
            raise Unfit(f"cltheory itself uses the name of its option {name}")
        if field.alias or field.exclude:  # Its value would not come back from the store.
            raise Unfit(f"its option {name} has an alias, or is excluded")
        if "default" not in (schema := schemas[name]):
            raise Unfit(f"its option {name} has no default")
        if documented and not field.description:
            raise Unfit(f"its option {name} has no description, in a docstring below it")
        if schema.get("anyOf", [schema])[0].get("type") not in types:
            raise Unfit(f"its option {name} is not a number, a string or a truth value")


def metrics_of(part: type[Part]) -> tuple[Metric, ...]:
    if issubclass(part, Objective):
        return part.curves
    return part.metrics if issubclass(part, Analyser) else ()


def shared_metric(part: type[Part], other: type[Part]) -> str | None:
    """Objectives may share a curve, if they define it alike. Any other metric has one owner."""
    theirs = {metric.name: metric for metric in metrics_of(other)}
    shared = (metric for metric in metrics_of(part) if metric.name in theirs)
    return next((m.name for m in shared if part.kind == "analyser" or m != theirs[m.name]), None)


def check_metrics(part: type[Part], built_in: Iterable[type[Part]]) -> None:
    ours = {metric.name: (metric, other.name) for other in built_in for metric in metrics_of(other)}
    prefix = "train." if part.kind == "objective" else ""
    if not isinstance(metrics := metrics_of(part), tuple | list):
        raise Unfit("its metrics are not a tuple")
    for metric in metrics:
        if not (isinstance(metric, Metric) and isinstance(metric.meaning, str)):
            raise Unfit(f"its metric {metric!r} is not a Metric with a name and a meaning")
        if not re.fullmatch(re.escape(prefix) + _WORD, metric.name):
            raise Unfit(f"its metric {metric.name} must be named like {prefix}my_metric")
        if metric.layer not in get_args(Layer) or metric.goal not in (None, *get_args(Goal)):
            raise Unfit(f"its metric {metric.name} has an unknown layer or goal")
        if len(metric.range) != 2 or not metric.range[0] < metric.range[1]:
            raise Unfit(f"its metric {metric.name} has a range that is not (lowest, highest)")
        twin, owner = ours.get(metric.name, (None, ""))
        if (twin or metric.name in _NOT_METRICS) and not (prefix and twin == metric):
            user = f"cltheory's own {owner}" if twin else "cltheory itself"
            raise Unfit(f"{user} uses the name of its metric {metric.name}: rename the metric")
    for metric in metrics:
        if metric.law is not None and (fault := _fault_of(metric.law, metrics)):
            raise Unfit(f"the law of its metric {metric.name} {fault}")


def _fault_of(law: Any, metrics: Sequence[Metric]) -> str | None:
    if not (isinstance(law, Law) and isinstance(law.statement, str)):
        return "is not a Law with a statement"
    if not isinstance(law.exponents, Mapping) or not all(
        isinstance(axis, str) and _is_number(power) for axis, power in law.exponents.items()
    ):
        return 'has exponents that are not written like {"d": -0.5}'
    exact = law.at_dimension
    if exact is not None and not (callable(exact) and _is_number(exact(16))):
        return "has an at_dimension that is no function from d to a number"
    if law.given_by not in (None, *(metric.name for metric in metrics)):
        return f"is given by {law.given_by}, which is none of the part's own metrics"
    return None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
