"""A context's singular values and functions: Zhai et al., arXiv 2505.01557.

P(a|x) defines (Tg)(x) = E[g(A)|x]. The constant, with s = 1, is left out throughout. The functions
are those of the context's side, which two-view losses learn.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

Product: TypeAlias = tuple[int, ...]
"""A Hermite product, as each coordinate once for each degree: (0, 0, 2) is He_2(a_0) He_1(a_2)."""

ROUNDING = 1e-9
"""Two s^2 within this are tied, and one within this of 0 or 1 is that."""


def finite_singular_functions(transitions: Tensor) -> tuple[Tensor, Tensor]:
    """Every s^2, largest first, and its function as a column, for equally likely x.

    It is the SVD of P(x, a)/sqrt(P(x)P(a)), less the constant's part. The functions with s > 0 are
    orthonormal under P(a), and 0 at an a that never occurs.
    """
    marginal = transitions.mean(dim=0)
    scales = marginal.rsqrt().where(marginal > 0, 0)
    centred = (transitions - marginal) * (scales / math.sqrt(len(transitions)))
    values, vectors = torch.linalg.eigh(centred.T @ centred)
    return values.flip(0).clamp(0, 1), vectors.flip(1) * scales[:, None]


def hermite_spectrum(squared_correlations: Sequence[float]) -> Iterator[tuple[float, Product]]:
    """For ever, largest first: s^2 = prod A_j^(2 k_j) of the Gaussian channel, and its product."""
    order = sorted(range(len(squared_correlations)), key=lambda j: -squared_correlations[j])
    factors = [squared_correlations[j] for j in order]
    # Each product has one parent that is no smaller: without its last factor if that is a repeat,
    # or else with the last factor one place earlier.
    frontier: list[tuple[float, int, Product]] = [(-factors[0], 1, (0,))]
    while True:
        negated, _, places = heapq.heappop(frontier)
        yield -negated, tuple(order[place] for place in places)
        *rest, last = places
        children = [(*places, last), *[(*rest, last + 1)] * (last + 1 < len(factors))]
        for child in children:
            heapq.heappush(frontier, (-math.prod(factors[p] for p in child), len(child), child))


def hermite_functions(a: Tensor, products: Sequence[Product]) -> Tensor:
    """Their values at the rows of `a`, as columns. They are orthonormal under N(0, I)."""
    ladders: dict[int, list[Tensor]] = {}

    def polynomial(coordinate: int, degree: int) -> Tensor:
        if coordinate not in ladders:
            column = a[:, coordinate].double()
            ladders[coordinate] = [torch.ones_like(column), column]
        ladder = ladders[coordinate]
        for k in range(len(ladder), degree + 1):
            ladder.append((ladder[1] * ladder[-1] - math.sqrt(k - 1) * ladder[-2]) / math.sqrt(k))
        return ladder[degree]

    factors = ([polynomial(*power) for power in Counter(one).items()] for one in products)
    return torch.stack([torch.stack(each).prod(dim=0) for each in factors], dim=1)


def usefulness(s2: Tensor, beta: float = 1, d0: int = 512) -> tuple[float, int]:
    """tau, and the first d at which tau_d is least. Infinite if every s_(d+1) is 1, or s_1 is 0.

    tau_d = 1/(1 - s_(d+1)^2) + beta (sum_(i<=d) s_i^2)/(sum_(i<=d0) s_i^2), for d from 1 to d0, as
    far as `s2` has an s_(d+1).
    """
    s2 = s2[: d0 + 1]
    if len(s2) < 2 or s2[0] <= ROUNDING:
        return math.inf, 0
    first = (1 / (1 - s2[1:])).where(s2[1:] < 1 - ROUNDING, math.inf)
    taus = first + beta * s2[:-1].cumsum(0) / s2[:d0].sum()
    # Past the end of the spectrum all tie, and rounding alone would choose among them.
    return float(taus.min()), int((taus <= taus.min() + ROUNDING).nonzero()[0]) + 1
