"""By simulation: how often comparisons and optima cover the truth, and how often `settle` errs."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.findings import Finding
from cltheory_api import compare, fit
from cltheory_service.claims.advice import remedy_in
from cltheory_service.claims.checks import Check
from cltheory_service.claims.judgement import judge
from cltheory_service.scaling.schemas import Interval
from cltheory_service.scaling.seeds import Uncertain
from cltheory_service.settling.actions import doublings

SIZES, TEMPERATURES = [32, 64, 128, 256, 512], [0.025 * 2**k for k in range(7)]
VALLEYS = (
    lambda x: x**2 / 2,
    lambda x: np.exp(x) - x - 1,
    lambda x: np.exp(-1.5 * x) / 1.5 + x - 1 / 1.5,
    lambda x: np.log(np.cosh(1.5 * x)),
    lambda x: 1 - np.exp(-(x**2) / 2),
)
"""Each has its least value at 0. They are symmetric, lopsided, pointed, or level far out."""
_MOST_SEEDS = 3000


def _covers(ci: Interval | None, truth: float) -> bool:
    return ci is not None and ci[0] <= truth <= ci[1]


def comparisons(random: np.random.Generator, seeds: int) -> Iterator[tuple[str, bool]]:
    """Two power laws that cross, with noise of which a seed's runs share a part."""
    crossing, gap = np.exp(random.uniform(*np.log([50, 350]))), random.uniform(0.1, 0.4)
    noise, shared = np.exp(random.uniform(*np.log([0.002, 0.05]))), random.normal(size=seeds)

    def truth(method: str, n: int) -> float:
        return float((n / crossing) ** (-0.2 - gap * (method == "ours")))

    rows = [
        (method, n, seed, truth(method, n) * (1 + noise * (shared[seed] + random.normal())))
        for method in ("ours", "theirs")
        for n in SIZES
        for seed in range(seeds)
    ]
    frame = pd.DataFrame(rows, columns=["method", "N", "seed", "error"])
    (series,) = compare(frame, "error", "method", "theirs").series
    for n, point in zip(SIZES, series.points, strict=True):
        yield "difference", _covers(point.ci, truth("ours", n) - truth("theirs", n))
    if series.exponent_difference:
        yield "difference of exponents", _covers(series.exponent_difference.ci, -gap)
    yield from (("crossing", _covers(one.ci, crossing)) for one in series.crossings)


def optima(random: np.random.Generator, seeds: int) -> Iterator[tuple[str, bool]]:
    """A best temperature that follows a power law in N, on a grid of doublings."""
    valley, exponent = VALLEYS[random.integers(len(VALLEYS))], random.uniform(-0.4, 0.4)
    middle, noise = random.uniform(0.14, 0.28), np.exp(random.uniform(*np.log([0.002, 0.1])))
    best = {n: middle * (n / 128) ** exponent for n in SIZES}
    rows = [
        (n, t, seed, 1 + valley(math.log(t / best[n])) + noise * random.normal())
        for n in SIZES
        for t in TEMPERATURES
        for seed in range(seeds)
    ]
    frame = pd.DataFrame(rows, columns=["N", "t", "seed", "error"])
    law = fit(frame, "error", "N", best_over="t", goal="minimize").series[0].optimum
    assert law is not None
    yield from (("optimum", _covers(p.ci, best[int(p.at["N"])])) for p in law.points if p.ci)
    yield from (("its exponent", _covers(e.ci, exponent)) for e in law.exponents.values())


def settled_verdict(random: np.random.Generator, truth: float, *, spend: bool = True) -> str:
    """Of "the mean is at most 0", for seeds with sd 1, as `settle` adds them with no budget.

    It also doubles them where the verdict asks for no more, as another claim's needs might.
    """
    values, looks = random.normal(truth, size=3), 0
    while True:
        check = Check("x", 0, Uncertain.mean_of(values.tolist()), None, {}, 0, one_sided=True)
        finding, reason = judge([check], looks=looks * spend, needs_control=False)
        if finding != "inconclusive" or 2 * len(values) > _MOST_SEEDS:
            return finding
        remedy = remedy_in(reason)
        more = doublings(remedy.seeds, len(values)) if remedy and remedy.seeds else 1
        values = np.append(values, random.normal(truth, size=len(values) * (2**more - 1)))
        looks += more


def coverage(sweeps: int = 300) -> Iterator[Finding]:
    random = np.random.default_rng(2)
    for seeds in (3, 10):
        seen = Counter(
            one
            for _ in range(sweeps)
            for kind in (comparisons, optima)
            for one in kind(random, seeds)
        )
        for name in dict.fromkeys(name for name, _ in seen):
            share = seen[name, True] / (total := seen[name, True] + seen[name, False])
            found = f"{share:.1%} of {total:,}"
            yield Finding(f"{name}, {seeds} seeds", found, "at least 93%", share >= 0.93)


def wrong_verdicts(claims: int = 1000) -> Iterator[Finding]:
    """The worst truth is at the claim's very limit. A hair to one side, either verdict is wrong."""
    random = np.random.default_rng(2)
    for spend in (True, False):
        found = Counter(settled_verdict(random, 0, spend=spend) for _ in range(claims))
        rates = [found[verdict] / claims for verdict in ("supported", "contradicted")]
        words = "supported {:.1%}, contradicted {:.1%}".format(*rates)
        if spend:
            yield Finding("wrong verdicts after settling", words, "at most 5%", max(rates) <= 0.05)
        else:
            yield Finding("the same with a 95% interval at each look", words)
