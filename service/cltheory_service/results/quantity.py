"""What a question is about: a metric, or an expression of metrics and parameters."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from cltheory_core.metrics import ANY_NUMBER, Goal, Metric
from cltheory_core.parameter_names import referents
from cltheory_core.problems import refusal, suggest
from cltheory_service.results.expression import Expression, parse_expression
from cltheory_service.results.matching import is_number
from cltheory_service.results.noisy import Noisy, combination
from cltheory_service.results.outcome import CONTROL, Outcome
from cltheory_service.results.vocabulary import Vocabulary

_LARGEST = 1e100  # Its square, summed over seeds, is still finite.
_STEP = 1e-6  # Of a value, for a derivative.


class Quantity(str):
    """Its text is the key of its values. Get one from `quantity`."""

    definition: Metric
    measurers: Sequence[str | None]
    """The analysers behind it, its own first. None stands for training."""
    metrics: Sequence[Quantity]
    """The stored ones that it reads, which for a metric is itself."""
    expression: Expression | None = None
    parameters: Sequence[str] = ()
    is_column: bool = False
    """Whether it is a column of an imported table."""

    def of(self, outcome: Outcome, *, trained: bool = True) -> float | None:
        """An expression's value, with its held-out noise. None if it is missing or undefined."""
        assert self.expression is not None
        own, stored = outcome.measured(trained), outcome.trial.parameters
        inputs: dict[str, float] = {}
        for name in self.expression.names:
            if name in self.parameters:
                found = [stored[key] for key in referents(name, stored)]
            else:
                bare, before = name.removeprefix(CONTROL), name not in self.metrics
                found = [outcome.control.get(bare) if before else own.get(name)]
            if len(found) != 1 or not is_number(found[0]):
                return None
            inputs[name] = found[0]
        if not abs(value := float(self.expression(inputs))) < _LARGEST:
            return None
        if not (noisy := {name: x for name, x in inputs.items() if isinstance(x, Noisy)}):
            return value
        result = Noisy(value)
        result.noise = combination((self._slope(inputs, n), x) for n, x in noisy.items()).noise
        result.samples = next(iter(noisy.values())).samples if self.definition.is_share else None
        return result

    def variant(self, rename: Callable[[str], str]) -> Quantity:
        """The same, of other variants of its metrics."""
        if self.expression is None:
            return quantity(rename(self))
        renamed = {str(metric): rename(metric) for metric in self.metrics}
        metrics = [*map(quantity, renamed.values())]
        renamed |= {CONTROL + old: CONTROL + new for old, new in renamed.items()}
        other = Quantity(re.sub(r"[\w.:]+", lambda m: renamed.get(m[0], m[0]), self))
        vars(other).update(vars(self), metrics=metrics)
        other.expression = self.expression.renamed(lambda name: renamed.get(name, name))
        return other

    def _slope(self, inputs: Mapping[str, float], name: str) -> float:
        assert self.expression is not None
        x = float(inputs[name])
        step = _STEP * (abs(x) or 1)
        below, above = self.expression({**inputs, name: np.array([x - step, x + step])})
        return float(above - below) / (2 * step)


def quantity(text: str, field: str = "metric", names: Vocabulary | None = None) -> Quantity:
    """Raises `InvalidInput`."""
    if isinstance(text, Quantity):
        return text
    names, found = names or Vocabulary(), Quantity(text.strip())
    plain = re.fullmatch(r"[\w.:]*", found) and not found.startswith(CONTROL)
    if plain or found in names.metric_columns:
        return _stored(found, field, names)
    found.expression = expression = parse_expression(found, field)
    metrics, parameters = {}, []
    for name in expression.names:
        bare = name if names.has_metric(name) else name.removeprefix(CONTROL)
        if names.has_metric(bare):
            metrics[name] = _stored(bare, field, names)
        elif names.spelled(name) in names.parameters:
            parameters.append(name)
            names.parameter(name, field)
        else:
            fix = suggest(name, [*names.metrics, *names.parameters], names.listed_by)
            raise refusal(field, f"{name!r} is no metric or parameter", fix)
    if not metrics:
        raise refusal(field, f"{found!r} reads no metric", "use at least one")
    found.metrics, found.parameters = [*dict.fromkeys(metrics.values())], parameters
    found.measurers = [*dict.fromkeys(name for one in found.metrics for name in one.measurers)]
    found.definition = _definition(found, expression, {n: m.definition for n, m in metrics.items()})
    return found


def _stored(name: str, field: str, names: Vocabulary) -> Quantity:
    found = Quantity(name)
    found.definition, found.measurers = names.metric(name, field)
    found.metrics, found.is_column = [found], names.is_column(name)
    return found


def worked_out(outcomes: Iterable[Outcome], wanted: Iterable[str]) -> list[Outcome]:
    """With the value and the control of each expression among these."""
    expressions = [one for one in map(quantity, wanted) if one.expression]
    return [_with(outcome, expressions) for outcome in outcomes] if expressions else [*outcomes]


def _with(outcome: Outcome, expressions: Sequence[Quantity]) -> Outcome:
    values, control = (
        outcome.measured(trained)
        | {str(e): v for e in expressions if (v := e.of(outcome, trained=trained)) is not None}
        for trained in (True, False)
    )
    notes = [
        f"{one} is undefined for some trials, which may bias the means of the rest"
        for one in expressions
        if one not in values and all(metric in values for metric in one.metrics)
    ]
    return dataclasses.replace(
        outcome, values=values, control=control, notes=(*outcome.notes, *notes)
    )


def _definition(text: str, expression: Expression, metrics: Mapping[str, Metric]) -> Metric:
    """A monotone function of one metric has a goal. A linear one keeps its kind of interval."""
    ranges = dict.fromkeys(expression.names, ANY_NUMBER) | {n: m.range for n, m in metrics.items()}
    name, first = next(iter(metrics.items()))
    own = Metric(
        str(text),
        "An expression of " + ", ".join(expression.names) + ".",
        layer=first.layer,
        range=expression.range(ranges),
    )
    if expression.names[1:]:
        return own
    sizes = np.geomspace(1e-6, 1e6, 97)
    x = np.unique(np.clip([*-sizes, *np.linspace(-1, 1, 21), *sizes], *first.range).round(9))
    defined = np.isfinite(y := expression({name: x}))
    slopes = np.diff(y[defined]) / np.diff(x[defined])
    goal: Goal | None = None
    if first.goal and slopes.any() and ((slopes >= 0).all() or (slopes <= 0).all()):
        goal = "maximize" if (first.goal == "maximize") == (slopes.sum() > 0) else "minimize"
    linear = bool(defined.all() and slopes[0] and np.allclose(slopes, slopes[0], 1e-4, 0))
    return dataclasses.replace(
        own,
        goal=goal,
        is_share=linear and first.is_share and first.range == (0, 1),
        is_pass_rate=linear and first.is_pass_rate,
        tends_to_zero=linear and first.tends_to_zero and bool(expression({name: 0}) == 0),
    )
