"""What reading a plug-in's stored results needs to know of it, even once it is uninstalled."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel

from cltheory_core.metrics import ANY_NUMBER, Goal, Law, Layer, Metric, Range
from cltheory_core.part import Kind, Part
from cltheory_core.plugins.rules import metrics_of
from cltheory_core.registry import parts


class _LawTrace(BaseModel, from_attributes=True, allow_inf_nan=False):
    """Without `at_dimension`, which is code."""

    statement: str
    exponents: dict[str, float]
    given_by: str | None


class _MetricTrace(BaseModel, from_attributes=True, ser_json_inf_nan="strings"):
    meaning: str
    layer: Layer
    headline: bool
    goal: Goal | None
    range: Range = ANY_NUMBER
    is_share: bool = False
    tends_to_zero: bool = False
    scale_set_by: tuple[str, ...] = ()
    is_pass_rate: bool = False
    law: _LawTrace | None = None

    def metric(self, name: str) -> Metric:
        fields: dict[str, Any] = {**dict(self), "law": self.law and Law(**dict(self.law))}
        return Metric(name, **fields)


class Trace(BaseModel):
    """All the options and metrics that any version of one part has had."""

    kind: Kind
    numeric: dict[str, bool]
    """For each option, whether it holds a number."""
    metrics: dict[str, _MetricTrace]
    contrastive: bool = False

    @property
    def option_types(self) -> dict[str, Any]:
        return {option: float if numeric else str for option, numeric in self.numeric.items()}


_known: dict[str, Trace] = {}


def remember(earlier: Mapping[str, Trace]) -> dict[str, Trace]:
    """Know these traces and those of the installed plug-ins from now on, and give them all."""
    global _known
    traces = dict(earlier)
    registered: Mapping[str, type[Part]] = parts(Part)
    for name, part in registered.items():
        if part.provider:
            trace = _trace(part)
            if (before := traces.get(name)) and before.kind == trace.kind:
                trace.numeric = before.numeric | trace.numeric
                trace.metrics = before.metrics | trace.metrics
            traces[name] = trace
    _known = traces
    return traces


def known_traces() -> Mapping[str, Trace]:
    return _known


def traced_metrics() -> dict[str, tuple[Metric, str | None]]:
    """By name, each with its analyser's name, or None for a training curve."""
    return {
        name: (metric.metric(name), part if trace.kind == "analyser" else None)
        for part, trace in _known.items()
        for name, metric in trace.metrics.items()
    }


def _trace(part: type[Part]) -> Trace:
    return Trace(
        kind=part.kind,
        numeric={
            option: not {int, float}.isdisjoint((field.annotation, *get_args(field.annotation)))
            for option, field in part.model_fields.items()
        },
        metrics={metric.name: _MetricTrace.model_validate(metric) for metric in metrics_of(part)},
        contrastive=getattr(part, "contrastive", False),
    )
