"""The distinct configurations that a spec's method chooses before anything has run."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cltheory_core.config import TrialConfig
from cltheory_core.problems import InvalidInput, Problem, refusal
from cltheory_service.spec.cells import Cells
from cltheory_service.spec.model import MAX_TRIALS, Spec
from cltheory_service.spec.space import Point

_USUAL_RUN_CAP, _MOST_FOR_BAYES = 20, 2000
_MOST_PROBLEMS = 20
_MOST_MISSES = 1000
"""Draws in a row that bring nothing new, after which a space counts as exhausted."""


@dataclass(frozen=True)
class Cell:
    config: TrialConfig
    point: Point


@dataclass(frozen=True)
class Expansion:
    cells: list[Cell]
    """Under bayes, the draws that a random search would make."""
    examples: list[TrialConfig]
    """The cells, and under a search its extremes: what any check must hold for."""
    warnings: list[str]


def configuration_of(config: TrialConfig) -> str:
    """Equal for trials that differ only in seed."""
    identity = dataclasses.replace(config, seed=0).fingerprint, config.dataset.label
    unhashed = filter(None, (config.training.log_points, config.training.micro_batch))
    return hashlib.sha256(" ".join(map(str, [identity, *unhashed])).encode()).hexdigest()[:20]


def most_configurations(spec: Spec) -> int:
    return spec.run_cap or (MAX_TRIALS if spec.method == "grid" else _USUAL_RUN_CAP)


def expand(spec: Spec, cells: Cells) -> Expansion:
    """Raises `InvalidInput`. The trials are counted before any is expanded."""
    space, grid = cells.space, spec.method == "grid"
    cap = most_configurations(spec)
    _check_size(spec, space.size if grid else min(space.size, cap))
    if grid:
        examples = chosen = list(_distinct(cells, space.grid()))
    else:
        extremes = list(_distinct(cells, itertools.islice(space.extremes(), MAX_TRIALS)))
        draws = map(space.random_point, itertools.count())
        # The last few cells of a finite space take about as many draws as it has cells.
        patience = _MOST_MISSES + (10 * int(space.size) if space.size <= 2 * cap else 0)
        chosen = list(_distinct(cells, draws, patience, most=int(min(space.size, cap))))
        examples = chosen + extremes
    if not chosen:
        raise refusal("exclude", "leaves no trial", "exclude less")
    warnings = [f"{place}: {caution}" for place, caution in space.cautions.items()]
    warnings += cells.check_everything_was_used()
    if len(chosen) > cap:
        warnings.append(f"run_cap: only the first {cap} of {len(chosen)} configurations run")
        examples = chosen = chosen[:cap]
    elif not grid and len(chosen) < cap:
        warnings.append(f"the search found only {len(chosen)} distinct configurations to run")
    elif not grid and spec.run_cap is None:
        warnings.append(f"run_cap: left out, so the search ends after {cap} configurations")
    return Expansion(chosen, [cell.config for cell in examples], warnings)


def _check_size(spec: Spec, configurations: float) -> None:
    if len(spec.seeds) * configurations > MAX_TRIALS:
        cause = f"with the seeds, that is more than {MAX_TRIALS:,} trials"
        if spec.method == "grid":
            raise refusal("parameters", cause, "use fewer values, or several sweeps")
        raise refusal("run_cap", cause, "lower it, or use several sweeps")
    if spec.method == "bayes" and configurations > _MOST_FOR_BAYES:
        cause = f"bayes chooses at most {_MOST_FOR_BAYES:,} configurations"
        raise refusal("run_cap", cause, "lower it, or use method: random")


def _distinct(
    cells: Cells, points: Iterable[Point], patience: int | None = None, most: int | None = None
) -> Iterator[Cell]:
    """Equal configurations merge. Raises `InvalidInput` with the first several faults."""
    seen, problems, misses = set(), dict[Problem, None](), 0
    visited = set[tuple[float, ...]]()
    for point in points:
        misses, place = misses + 1, tuple(point.values())
        try:
            config = None if place in visited else cells.at(point)
        except InvalidInput as error:
            config = None
            problems |= dict.fromkeys(error.problems)
        visited.add(place)
        if config and (key := tuple(config.parameters.items())) not in seen:
            seen.add(key)
            misses = 0
            yield Cell(config, point)
        if len(problems) >= _MOST_PROBLEMS or misses == patience or len(seen) == most:
            break
    if problems:
        raise InvalidInput(*problems)
