"""Which of a search's parameters its metric depends on."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from cltheory_service.collecting import grouped
from cltheory_service.records import Sweep
from cltheory_service.results.matching import is_number
from cltheory_service.results.outcome import Outcome, swept_in
from cltheory_service.results.quantity import quantity, worked_out
from cltheory_service.scaling.grouping import repetitions
from cltheory_service.scaling.schemas import Ranking

_FOLDS, _TREES, _SHUFFLES, FEWEST = 5, 50, 8, 15


class Tried(NamedTuple):
    trial: str
    parameters: dict[str, Any]
    mean: float | None
    """Over seeds. None if one diverged or was stopped early, which counts as the worst."""


class Importance(NamedTuple):
    explained: float
    """The share of the variance in rank that the forest predicts, for unseen configurations."""
    shares: dict[str, float | None]
    """Of that variance, what each parameter has a part in. None if in doubt, or under 1%."""


@dataclass(frozen=True)
class Search:
    metric: str
    names: list[str]
    tried: list[Tried]
    """Best first."""

    def _places(self, name: str, random: np.random.Generator) -> list[int]:
        """Each configuration's place among the parameter's values.

        One that lacks it gets another's at random, or the gaps would stand in for their cause.
        """
        values = [one.parameters[name] for one in self.tried if name in one.parameters] or [None]
        levels = sorted({*values}, key=lambda v: (1, v) if is_number(v) else (0, str(v)))
        place = {value: index for index, value in enumerate(levels)}
        others = (values[index] for index in random.integers(len(values), size=len(self.tried)))
        return [place[t.parameters.get(name, v)] for t, v in zip(self.tried, others, strict=True)]

    def importance(self) -> Importance | None:
        """None if the configurations are too few, or say no more than noise would."""
        if len(self.tried) < FEWEST or not self.names:
            return None
        random = np.random.default_rng(0)
        x = tuple(zip(*(self._places(name, random) for name in self.names), strict=True))
        ranks = grouped(range(len(self.tried)), lambda rank: self.tried[rank].mean)
        return _importance(tuple(self.names), x, tuple(fmean(ranks[t.mean]) for t in self.tried))


def search_of(sweep: Sweep, outcomes: Sequence[Outcome], ranking: Ranking) -> Search:
    """Of the configurations whose result is known."""
    metric, scored, poor = ranking.metric, [], []
    ready = worked_out(outcomes, [quantity(metric)])
    for seeds in repetitions(ready, metric):
        first = seeds[0].trial
        if all(metric in one.values for one in seeds):
            scored.append(Tried(first.id, first.parameters, fmean(o.values[metric] for o in seeds)))
        elif any(one.trial.state in ("diverged", "stopped") for one in seeds):
            poor.append(Tried(first.id, first.parameters, None))
    scored.sort(key=lambda one: one.mean or 0, reverse=ranking.goal == "maximize")
    swept = swept_in(outcomes)
    return Search(metric, [n for n in sweep.varying if n in swept], scored + poor)


@functools.lru_cache(8)
def _importance(
    names: tuple[str, ...], inputs: tuple[tuple[int, ...], ...], ranks: tuple[float, ...]
) -> Importance | None:
    """Permutation importance of a cross-validated forest.

    Shuffling one of independent inputs adds twice its total effect to the squared error.
    """
    from sklearn.ensemble import ExtraTreesRegressor  # It is slow to import.

    x, y, random = np.array(inputs), np.array(ranks), np.random.default_rng(0)
    errors, added = np.zeros(len(y)), np.zeros((len(names), len(y)))
    for held in np.array_split(random.permutation(len(y)), _FOLDS):
        forest = ExtraTreesRegressor(_TREES, min_samples_leaf=1 + len(y) // 100, random_state=0)
        forest.fit(np.delete(x, held, 0), np.delete(y, held))
        errors[held] = (forest.predict(x[held]) - y[held]) ** 2
        for column in range(len(names)):
            shuffled = np.tile(x[held], (_SHUFFLES, 1))
            shuffled[:, column] = random.choice(x[:, column], len(shuffled))
            guesses = forest.predict(shuffled).reshape(_SHUFFLES, -1)
            added[column, held] = ((guesses - y[held]) ** 2).mean(0) - errors[held]
    if not _is_clear((y - y.mean()) ** 2 - errors):
        return None
    shares = {
        name: min(1, one.mean() / 2 / y.var())
        if _is_clear(one) and one.mean() > y.var() / 50
        else None
        for name, one in zip(names, added, strict=True)
    }
    ordered = sorted(shares.items(), key=lambda item: -(item[1] or 0))
    return Importance(1 - errors.mean() / y.var(), dict(ordered))


def _is_clear(gains: np.ndarray) -> bool:
    """Whether their mean is over two standard errors."""
    return bool(gains.mean() > 2 * gains.std(ddof=1) / np.sqrt(len(gains)))
