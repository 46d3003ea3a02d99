"""The metrics and parameters that a question may name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from cltheory_core.metrics import Metric
from cltheory_core.parameter_names import ALIASES
from cltheory_core.problems import CATALOG, refusal, suggest
from cltheory_service.records import Sweep
from cltheory_service.results.matching import numeric_names


@dataclass(frozen=True)
class Vocabulary:
    """The columns of some tables, and unless told otherwise all that cltheory's parts have.

    Those need the registry and so torch, which is imported only then.
    """

    metric_columns: Collection[str] = ()
    parameter_columns: Mapping[str, type] = field(default_factory=dict)
    registered: bool = True

    @classmethod
    def of(cls, tables: Sequence[Sweep], *, registered: bool) -> Self:
        columns = [sweep.definition["columns"] for sweep in tables]
        return cls(
            {name for one in columns for name in one["metrics"]},
            {name: str for one in columns for name in one["labels"]}
            | {name: float for one in columns for name in one["numbers"]},
            registered,
        )

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        columns = {name: Metric(name, "A column of the table.") for name in self.metric_columns}
        return columns | self._our_metrics

    @cached_property
    def _our_metrics(self) -> dict[str, Metric]:
        if not self.registered:
            return {}
        from cltheory_core.configuration.analysers import all_metrics

        return {name: metric for name, (metric, _) in all_metrics().items()}

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """With their types."""
        if not self.registered:
            return {**self.parameter_columns}
        from cltheory_service.results.filters import stored_parameter_types

        return {**self.parameter_columns} | stored_parameter_types()

    @property
    def listed_by(self) -> str | None:
        return CATALOG if self.registered else None

    def is_column(self, metric: str) -> bool:
        """Whether the name means a table's column, and no metric of ours."""
        return metric in self.metric_columns and metric not in self._our_metrics

    def has_metric(self, name: str) -> bool:
        return name in self.metric_columns or (
            self.registered and name.partition(":")[0] in self.metrics
        )

    def metric(self, name: str, place: str) -> tuple[Metric, list[str | None]]:
        """With the analysers that measure it. None stands for training. Raises `InvalidInput`."""
        if self.is_column(name):
            return self.metrics[name], [None]
        if not self.registered:
            raise refusal(place, f"{name!r} is no column of numbers", suggest(name, self.metrics))
        from cltheory_core.configuration.analysers import measurers, metric_named

        return metric_named(name, place)[0], measurers(name)

    def spelled(self, parameter: str) -> str:
        return parameter if parameter in self.parameters else ALIASES.get(parameter, parameter)

    def parameter(self, name: str, place: str, *, numeric: bool = True) -> str:
        """Under the name that answers use. Raises `InvalidInput`."""
        allowed = numeric_names(self.parameters) if numeric else self.parameters
        if (name := self.spelled(name)) in allowed:
            return name
        if name in self.metrics:
            fix = "to set one metric against another, ask /v1/relation"
            raise refusal(place, f"{name} is a metric, not a parameter", fix)
        if name in self.parameters:
            raise refusal(place, f"{name} is not a number", "choose a numeric parameter")
        raise refusal(place, f"{name!r} is unknown", suggest(name, allowed, self.listed_by))
