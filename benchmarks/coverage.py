"""How often each kind of interval covers a planted truth, and how wide it is. It is seeded."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from benchmarks.findings import Finding
from cltheory_core.metrics import BLOCKS, FROM_ZERO, ZERO_TO_ONE, HeldOut, Metric
from cltheory_service.results.noisy import Measured
from cltheory_service.scaling.fit import NoFit, PowerLaw
from cltheory_service.scaling.prediction import predict
from cltheory_service.scaling.schemas import Interval
from cltheory_service.scaling.seeds import Cells, Floats, Uncertain, mean_interval

SIZE = Metric("size", "A positive quantity.", range=FROM_ZERO)
ACCURACY = Metric("accuracy", "A share of samples.", range=ZERO_TO_ONE, is_share=True)
Curve = Callable[[Floats], Floats]
Random = np.random.Generator


@dataclass(frozen=True)
class World:
    """One simulated sweep, and the curve that it measures."""

    metric: Metric
    truth: Curve
    cells: Cells


def _curve(random: Random) -> Curve:
    """Falling from 1 at x = 1: a power law, or one of four kinds of bend."""
    a, b, c = random.uniform(0.2, 1), random.uniform(0.05, 1), random.uniform(0.02, 0.5)
    curves: list[Curve] = [
        lambda x: x**-a,
        lambda x: ((x + 2 * c) / (1 + 2 * c)) ** -a,
        lambda x: (1 - c / 2) * x**-a + c / 2,
        lambda x: (1 - c) * x ** -(a + b) + c * x ** -(a / 2),
        lambda x: x**-a * (1 + b * np.log(x) / 2) ** 0.5,
    ]
    return curves[random.integers(len(curves))]


def _grid(random: Random) -> Floats:
    return np.asarray(random.choice([1.5, 2, 3]) ** np.arange(random.integers(4, 7)))


def _stored(per_sample: Floats, *, is_share: bool, whose: float, blocks: bool = True) -> float:
    """A mean over held-out samples, as a worker reports it."""
    own, mean = np.arange(len(per_sample)) % BLOCKS, float(per_sample.mean())
    rest = (per_sample.sum() - np.bincount(own, per_sample)) / (len(own) - np.bincount(own))
    return Measured(mean, HeldOut(len(own), (*(rest - mean),) if blocks else ()), is_share, whose)


def synthetic(random: Random, seeds: int) -> World:
    """Seed noise of 0.5 to 5%, part of which a seed's cells share."""
    truth, grid, sd = _curve(random), _grid(random), 10 ** random.uniform(-2.3, -1.3)
    noise = random.normal(size=(seeds, 1)) * random.uniform() + random.normal(
        size=(seeds, len(grid))
    )
    values = truth(grid) * (1 + sd * noise)
    return World(
        SIZE, truth, {(x,): dict(enumerate(v)) for x, v in zip(grid, values.T, strict=True)}
    )


def stored_mean(random: Random, seeds: int) -> World:
    """A mean of skewed terms, over held-out samples that all seeds share."""
    world, n = synthetic(random, seeds), random.choice([120, 500, 2500])
    common, cells = random.gamma(4, 1 / 4, n), {}
    for (x,), cell in world.cells.items():
        terms = common * random.gamma(16, 1 / 16, n)
        cells[(x,)] = {s: _stored(v * terms, is_share=False, whose=x) for s, v in cell.items()}
    return World(SIZE, world.truth, cells)


def accuracy(random: Random, seeds: int, *, blocks: bool = True) -> World:
    """A sample's difficulty is partly its own, partly the cell's, and partly the seed's."""
    shape, grid, first = _curve(random), _grid(random), random.uniform(0.15, 0.7)
    n, shares = random.choice([120, 500, 2500]), random.dirichlet([6, 1.5, 1.5, 0.02]) ** 0.5

    def truth(x: Floats) -> Floats:
        return np.asarray(1 - first * shape(x) ** 0.5)

    sizes = (n,), (len(grid), 1, n), (len(grid), seeds, n), (len(grid), seeds, 1)
    difficulty = sum(
        share * random.normal(size=size) for share, size in zip(shares, sizes, strict=True)
    )
    right = np.asarray(difficulty < special.ndtri(truth(grid))[:, None, None], dtype=float)
    cells = {
        (x,): {s: _stored(row, is_share=True, whose=x, blocks=blocks) for s, row in enumerate(rows)}
        for x, rows in zip(grid, right, strict=True)
    }
    return World(ACCURACY, truth, cells)


def accuracy_without_blocks(random: Random, seeds: int) -> World:
    """As trials from before 0.10.0 have it."""
    return accuracy(random, seeds, blocks=False)


def _intervals(world: World) -> Iterator[tuple[str, Interval | None, float, float]]:
    """Each with its kind, its truth, and the unit of its width."""
    grid, cells, metric = (
        np.array([x for (x,) in world.cells]),
        [*world.cells.values()],
        world.metric,
    )
    truth = world.truth(grid)
    unit = 1 if metric.is_share else truth[-1]
    yield "point", mean_interval([*cells[-1].values()], metric), truth[-1], unit
    gaps = [cells[-1][seed] - cells[-2][seed] for seed in cells[-1]]
    yield "difference", Uncertain.mean_of(gaps).interval(), truth[-1] - truth[-2], unit
    for kind, count in (("exponent", len(grid)), ("last slope", 2)):
        law = PowerLaw(["x"], dict([*world.cells.items()][-count:]), metric)
        slope = np.polyfit(np.log(grid[-count:]), np.log(truth[-count:]), 1)[0]
        yield kind, law.exponent("x").interval(), slope, 1
    for times, place in ((0.8, "within the grid"), (2, "2 times beyond"), (4, "4 times beyond")):
        ends, there = None, float(world.truth(times * grid[-1]))
        with contextlib.suppress(NoFit):
            ends = predict(["x"], world.cells, metric, [times * grid[-1]]).ci
        yield f"prediction {place}", ends, there, 1 if metric.is_share else there


def simulate(
    make: Callable[[Random, int], World], seeds: int, runs: int, start: int
) -> dict[str, tuple[float, float, float]]:
    """By kind: the coverage and median half-width of those given, and the share withheld."""
    random, found = np.random.default_rng([start, seeds]), defaultdict(list)
    for _ in range(runs):
        for kind, ends, truth, unit in _intervals(make(random, seeds)):
            low, high = ends or (np.nan, np.nan)
            found[kind].append((low <= truth <= high if ends else np.nan, (high - low) / 2 / unit))
    columns = {kind: np.array(rows, dtype=float).T for kind, rows in found.items()}
    return {
        kind: (np.nanmean(covered), np.nanmedian(widths), np.isnan(covered).mean())
        for kind, (covered, widths) in columns.items()
    }


def of_intervals(runs: int = 2000, start: int = 2026) -> Iterator[Finding]:
    for make in (synthetic, stored_mean, accuracy, accuracy_without_blocks):
        for seeds in (3, 10):
            for kind, (covered, width, withheld) in simulate(make, seeds, runs, start).items():
                least = 0.9 if kind.startswith("prediction") else 0.93
                found = f"covers {covered:.1%}, half-width {width:.3f}, {withheld:.0%} withheld"
                name = f"{make.__name__.replace('_', ' ')}, {seeds} seeds: {kind}"
                yield Finding(name, found, f"at least {least:.0%}", covered >= least)
