"""A search's next configuration, from Tune's Optuna searcher, which is rebuilt from SQL each time.

Choice i sees the results of choices up to i - concurrency, and waits for them. So a search depends
on its seed and its results, and on neither timing, the cluster's size, nor a restart.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence

from cltheory_core.problems import InvalidInput
from cltheory_service.records import Trial
from cltheory_service.spec.expansion import Cell, configuration_of
from cltheory_service.spec.plan import CheckedSpec
from cltheory_service.spec.space import Point, uniform
from cltheory_service.store.scores import Score

_MODEL_TRIES, _RANDOM_TRIES = 5, 5000

History = Sequence[tuple[Point, Score]]


def history_for_next(
    stored: Sequence[Trial], scores: Mapping[str, Score], concurrency: int
) -> History | None:
    """None while one of the results that the next choice rests on is still to come."""
    drawn = {t.draw.index: (t.draw.point, scores[t.configuration]) for t in stored if t.draw}
    history = [drawn[index] for index in range(len(drawn) - concurrency + 1)]
    return history if all(score.settled for _, score in history) else None


def choose(checked: CheckedSpec, stored: Sequence[Trial], history: History) -> Cell | None:
    """One that is valid, not excluded and new. None if there seems to be none."""
    tried = {trial.configuration for trial in stored}
    space, index = checked.cells.space, len(tried)
    at_random = (space.random_point(index, attempt) for attempt in range(_RANDOM_TRIES))
    for point in itertools.chain(_suggestions(checked, history, index), at_random):
        with contextlib.suppress(InvalidInput):
            config = checked.cells.at(point)
            if config and configuration_of(config) not in tried:
                return Cell(config, point)
    return None


def _suggestions(checked: CheckedSpec, history: History, index: int) -> Iterator[Point]:
    import optuna  # These are slow to import.
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    spec = checked.spec
    sign = -1 if spec.metric and spec.metric.goal == "maximize" else 1
    # Tune reads a slash in a name as nesting, and no parameter has one.
    space: dict[str, BaseDistribution] = {
        axis.key: FloatDistribution(0, 1)
        if axis.range
        else CategoricalDistribution(range(len(axis.values)))
        for axis in checked.cells.space.axes
    }
    seed = int(uniform(spec.search_seed, index) * (1 << 32))
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=4)
    searcher = OptunaSearch(space, metric="cost", mode="min", sampler=sampler)
    costs = [sign * score.mean for _, score in history if score.mean is not None]
    worst = max(costs, default=0) + abs(max(costs, default=0)) + 1  # TPE reads only the order.
    for point, score in history:
        if score.mean is not None or score.poor:  # A fault of the machinery says nothing.
            cost = worst if score.mean is None else sign * score.mean
            searcher.add_evaluated_point(dict(point), cost)
    for attempt in range(_MODEL_TRIES):
        yield searcher.suggest(str(attempt)) or {}
