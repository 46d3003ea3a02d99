"""Tests of normality: of each coordinate, of several jointly, and of the least Gaussian direction.

Random directions of almost any law look Gaussian, so the worst one is searched for.
The tests gain power with n, and the sphere is not quite Gaussian, so each figure has a null: what
it comes to when the theory holds exactly, at the same n and d. The nulls are simulated from a fixed
stream on the CPU, so every trial of one n and d gets the same.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cltheory_core.analysers.infonce._whitening import whitener
from cltheory_core.analysers.subject import Unmeasurable
from cltheory_core.streams import normal

ANDERSON_CRITICAL = 0.752
LEVEL = 0.05


def norm_cv(z: Tensor) -> float:
    """sd|z| / mean|z| over the rows of z."""
    norms = z.double().norm(dim=-1)
    return float(norms.std() / norms.mean())


def excess_kurtosis(x: Tensor) -> float:
    """The mean over the columns of x of each one's excess kurtosis.

    The plain moment ratio is low by about 6/n, as large as the law -6/(d + 2) once d nears n. This
    form is unbiased for a Gaussian.
    """
    return float(scipy.stats.kurtosis(x.double().cpu().numpy(), bias=False).mean())


def anderson_darling(x: Tensor) -> Tensor:
    """A^2 of each column of x against the normal law with that column's own mean and variance."""
    return _anderson_darling(_sorted_scores(x))


def _anderson_darling(scores: Tensor) -> Tensor:
    n = scores.shape[1]
    weights = torch.arange(1, 2 * n, 2, dtype=torch.float64) / n
    if scores.abs().max() < 30:  # erfc is twice as fast, and underflows near 38.
        below, above = ((scores * s).erfc_().mul_(0.5).log_() for s in (-(0.5**0.5), 0.5**0.5))
    else:
        below, above = torch.special.log_ndtr(scores), torch.special.log_ndtr(-scores)
    statistics: Tensor = -n - below @ weights - above @ weights.flip(0)
    return statistics


def normality(x: Tensor) -> dict[str, float]:
    """Both tests on every column of x: the mean result, and the share of columns that pass."""
    scores = _sorted_scores(x)
    statistics = _anderson_darling(scores).numpy()
    p_values = scipy.stats.normaltest(scores.numpy(), axis=1).pvalue
    return {
        "anderson_mean": float(statistics.mean()),
        "anderson_pass": float((statistics < ANDERSON_CRITICAL).mean()),
        "dagostino_mean": float(p_values.mean()),
        "dagostino_pass": float((p_values > LEVEL).mean()),
    }


def kolmogorov_distance(x: Tensor) -> Tensor:
    """sup|F_n - F| of each column of x, F being the normal law of its own mean and variance."""
    n = len(x)
    from_midpoints = torch.special.ndtr(_sorted_scores(x)) - (torch.arange(n).double() + 0.5) / n
    distances: Tensor = from_midpoints.abs().amax(dim=1) + 0.5 / n
    return distances


def mardia(x: Tensor) -> tuple[Tensor, Tensor]:
    """Mardia's skewness b1 and kurtosis b2 of each (n, k) matrix in x.

    With y whitened, b1 = mean_ij (y_i.y_j)^3 is the sum of y's squared third moments, which takes
    time linear in n, and b2 = mean |y|^4.
    """
    n = x.shape[-2]
    rows = x.mT.double().contiguous()  # A coordinate's samples in one row: four times as fast.
    centred = rows - rows.mean(dim=-1, keepdim=True)
    variances, axes = torch.linalg.eigh(centred @ centred.mT / n)
    if not (variances[..., 0] > 1e-10 * variances[..., -1]).all():
        raise Unmeasurable("some coordinates of the embedding are linearly dependent")
    y = (axes / variances.sqrt()[..., None, :]).mT @ centred
    third = torch.stack([(y * row[..., None, :]) @ y.mT / n for row in y.unbind(-2)], dim=-1)
    return third.square().sum(dim=(-3, -2, -1)), y.square().sum(dim=-2).square().mean(dim=-1)


def joint_normality(x: Tensor) -> dict[str, float]:
    """Mardia's figures averaged over the (n, k) matrices in x, and the share that pass both."""
    n, k = x.shape[-2:]
    skewness, kurtosis = (statistic.cpu().numpy() for statistic in mardia(x))
    gaussian = k * (k + 2)
    skew_p = scipy.stats.chi2.sf(n * skewness / 6, gaussian * (k + 1) / 6)
    score = (kurtosis - gaussian * (n - 1) / (n + 1)) / (8 * gaussian / n) ** 0.5
    return {
        "mardia_skewness": float(skewness.mean()),
        "mardia_kurtosis": float(3 * (kurtosis / gaussian - 1).mean()),
        "mardia_pass": float(
            (np.minimum(skew_p, 2 * scipy.stats.norm.sf(abs(score))) > LEVEL / 2).mean()
        ),
    }


def _sorted_scores(x: Tensor) -> Tensor:
    # NumPy's sort is several times faster than torch's on a CPU.
    ordered = torch.from_numpy(np.sort(x.T.contiguous().cpu().numpy())).double()
    ordered -= ordered.mean(dim=1, keepdim=True)
    return ordered.div_(ordered.norm(dim=1, keepdim=True) / math.sqrt(len(x) - 1))


_VALUES_IN_ALL, _VALUES_AT_ONCE, _MOST_COLUMNS = 1 << 23, 1 << 19, 1024


@functools.lru_cache(maxsize=256)
def null_figures(n: int, k: int, d: int | None) -> dict[str, float]:
    """For n uniform points on the sphere in R^d, k coordinates at a time. No d: for a Gaussian."""
    return _simulate(lambda x: normality(_columns(x)) | joint_normality(x), n, k, d, share=1)


@functools.lru_cache(maxsize=256)
def null_direction_figures(n: int, d: int) -> dict[str, float]:
    """On the sphere all directions are alike, so on fresh samples the worst is a coordinate."""
    return _simulate(lambda x: direction_figures(_columns(x)), n, 1, d, share=0.25)


def _simulate(
    figures: Callable[[Tensor], dict[str, float]], n: int, k: int, d: int | None, share: float
) -> dict[str, float]:
    random = np.random.default_rng(0)
    blocks = max(4, int(min(_MOST_COLUMNS, share * _VALUES_IN_ALL / n) / k))
    at_once = min(blocks, max(1, _VALUES_AT_ONCE // (n * k)))
    rounds = []
    for _ in range(-(-blocks // at_once)):
        x = random.standard_normal((at_once, n, k))
        if d is not None:  # The other d - k coordinates matter only through their squared norm.
            x /= np.sqrt((x * x).sum(-1, keepdims=True) + random.chisquare(d - k, (at_once, n, 1)))
        rounds.append(figures(torch.from_numpy(x)))
    return {name: float(np.mean([one[name] for one in rounds])) for name in rounds[0]}


def _columns(blocks: Tensor) -> Tensor:
    return blocks.transpose(0, 1).flatten(1)


_STARTS, _ITERATIONS, _AXES = 4, 16, 8


def worst_projection(x: Tensor, generator: torch.Generator) -> Tensor:
    """The second half of the rows of x, along the worst direction found in the first: (n, 1).

    A direction scored on the samples that chose it would look bad even for a Gaussian.
    """
    searched, fresh = x[: len(x) - len(x) // 2], x[len(x) - len(x) // 2 :]
    searched = searched - searched.mean(dim=0)
    to_white = whitener(searched).to(x.dtype)
    found = to_white @ _pursue(searched @ to_white, generator)
    # Where a search has too few samples to work, the suspects are the axes: own, and principal.
    scores = (searched / searched.std(dim=0)).square()
    oddest = (scores.square().mean(dim=0) - 3).abs().argsort(descending=True)[:_AXES]
    axes = torch.nn.functional.one_hot(oddest, x.shape[1]).T.to(x.dtype)
    candidates = torch.cat([found, axes, to_white[:, -_AXES // 2 :]], dim=1)
    worst = int(kolmogorov_distance(searched @ candidates).argmax())
    return fresh @ candidates[:, worst, None]


def direction_figures(x: Tensor) -> dict[str, float]:
    """How far the columns of x are from normal, on average."""
    return {
        "worst_direction_ks": float(kolmogorov_distance(x).mean()),
        "worst_direction_anderson": float(anderson_darling(x).mean()),
    }


def _pursue(white: Tensor, generator: torch.Generator) -> Tensor:
    """FastICA's step w <- E[x g(w.x)] - E[g'(w.x)] w, for skewness, tails and the shape between."""
    w = normalize(normal(generator, white.shape[1], 3 * _STARTS), dim=0).to(white.dtype)
    for _ in range(_ITERATIONS):
        skew, tails, shape = (white @ w).split(_STARTS, dim=1)
        squashed = shape.tanh()
        g = torch.cat([skew * skew, tails * tails * tails, squashed], dim=1)
        slopes = torch.cat([2 * skew, 3 * tails * tails, 1 - squashed * squashed], dim=1)
        stepped = white.T @ g / len(white) - slopes.mean(dim=0) * w
        w = normalize(stepped + 1e-9 * w, dim=0)  # A step of exactly 0 has no direction.
    return w
