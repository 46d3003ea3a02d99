"""The laws p(j|i) and q(j|i) of I-Con: Alshammari et al., arXiv 2504.16929.

Each has a row for each point i and a column for each candidate j. `allowed` is true of candidates.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.special import entr

_BISECTIONS, _OCTAVES = 26, 48
_TINY, _COINCIDENT = 1e-30, 1e-6
_SHARPEST = 1000  # UMAP's sigma is at least the mean distance to the neighbours over this.


def candidates(n: int, device: torch.device, *, with_self: bool) -> Tensor:
    own = torch.eye(n, dtype=torch.bool, device=device)
    return own | ~own if with_self else ~own


def squared_distances(x: Tensor) -> Tensor:
    x = x - x.mean(dim=0)
    squares = x.square().sum(dim=1)
    return (squares[:, None] + squares - 2 * x @ x.T).clamp(min=0)


def log_law(logits: Tensor, allowed: Tensor) -> Tensor:
    """Each row's log-softmax over its candidates, and 0 elsewhere."""
    return logits.masked_fill(~allowed, -math.inf).log_softmax(dim=1).masked_fill(~allowed, 0)


def uniform_on(chosen: Tensor) -> Tensor:
    """A row with nothing chosen is all 0, and so takes no part in the loss."""
    return chosen / chosen.sum(dim=1, keepdim=True).clamp(min=1)


def nearest(distances: Tensor, k: int, allowed: Tensor) -> Tensor:
    """Uniform on the k nearest candidates."""
    chosen = distances.masked_fill(~allowed, math.inf).topk(k, dim=1, largest=False).indices
    return torch.zeros_like(distances).scatter(1, chosen, 1 / k)


def at_perplexity(distances: Tensor, perplexity: float, allowed: Tensor) -> Tensor:
    """Gaussians, each of the width at which its entropy is log(perplexity), by bisection."""
    gaps = distances - distances.masked_fill(~allowed, math.inf).amin(dim=1, keepdim=True)
    gaps = gaps / gaps.masked_fill(~allowed, 0).mean(dim=1, keepdim=True).clamp(min=_TINY)
    gaps = gaps.masked_fill(~allowed, math.inf)
    rates = _rates(gaps, lambda logits: entr(logits.softmax(dim=1)), math.log(perplexity))
    return (-gaps * rates).softmax(dim=1)


def _rates(gaps: Tensor, terms: Callable[[Tensor], Tensor], total: float) -> Tensor:
    """For each row, the r at which terms(-r gaps) sum to the total. The sum must fall with r."""
    octave = torch.zeros_like(gaps[:, :1])
    for halving in range(1, _BISECTIONS + 1):
        reached = terms(-gaps * octave.exp2()).sum(dim=1, keepdim=True)
        octave = octave + (reached - total).sign() * _OCTAVES / 2**halving
    return octave.exp2()


def fuzzy_neighbours(x: Tensor, k: int) -> Tensor:
    """UMAP's graph (McInnes, Healy and Melville, arXiv 1802.03426), of k neighbours with the point.

    A point's weights are exp(-(distance - that to its nearest) / sigma), and sum to log2 k. A
    pair's chance is that of either of its two weights.
    """
    others = candidates(len(x), x.device, with_self=False)
    distances = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")  # Copies are at 0.
    near, chosen = distances.masked_fill(~others, math.inf).topk(k - 1, dim=1, largest=False)
    gaps = (near - near.masked_fill(near == 0, math.inf).amin(dim=1, keepdim=True)).clamp(min=0)
    gaps = gaps / (near.sum(dim=1, keepdim=True) / k).clamp(min=_TINY)
    rates = _rates(gaps, torch.exp, math.log2(k)).clamp(max=_SHARPEST)
    weights = torch.zeros_like(distances).scatter(1, chosen, (-gaps * rates).exp())
    return weights + weights.T - weights * weights.T


@functools.lru_cache(maxsize=64)
def umap_kernel(min_dist: float) -> tuple[float, float]:
    """a and b, with which 1/(1 + a r^2b) best fits 1 up to `min_dist`, and exp(min_dist - r) on."""
    r = np.linspace(0, 3, 300)
    wanted = np.exp(np.minimum(min_dist - r, 0))
    (a, b), _ = scipy.optimize.curve_fit(lambda r, a, b: 1 / (1 + a * r ** (2 * b)), r, wanted)
    return float(a), float(b)


def umap_log_odds(squared: Tensor, min_dist: float) -> Tensor:
    """log q/(1 - q), from squared distances. Points that coincide get a finite value."""
    a, b = umap_kernel(min_dist)
    return -math.log(a) - b * (squared + _COINCIDENT).log()


def bernoulli_kl(p: Tensor, log_odds: Tensor, allowed: Tensor) -> Tensor:
    """mean_i sum_j KL(Bernoulli(p_ij) || Bernoulli(q_ij))."""
    cross_entropy = softplus(log_odds) - p * log_odds
    entropy: Tensor = entr(p) + entr((1 - p).clamp(min=0))
    return ((cross_entropy - entropy) * allowed).sum() / len(p)


def sharing_a_cluster(shares: Tensor) -> Tensor:
    """sum_c f_ic f_jc / sum_k f_kc, from each point's share f in each cluster. Rows sum to 1."""
    return shares / shares.sum(dim=0).clamp(min=_TINY) @ shares.T


def spectral_embedding(graph: Tensor, count: int) -> Tensor:
    """The top eigenvectors of D^-1/2 A D^-1/2, with unit rows (Ng, Jordan and Weiss 2001)."""
    affinity = (graph + graph.T).double() / 2
    scale = affinity.sum(dim=1).rsqrt()
    _, vectors = torch.linalg.eigh(scale[:, None] * affinity * scale)
    return torch.nn.functional.normalize(vectors[:, -count:], dim=1).to(graph.dtype)


def debiased(p: Tensor, share: float, allowed: Tensor) -> Tensor:
    """Mixed with the uniform law on the candidates."""
    return (1 - share) * p + share * p.sum(dim=1, keepdim=True) * uniform_on(allowed)


def safe_log(law: Tensor) -> Tensor:
    """With a finite value and gradient where float32 has rounded a chance to 0."""
    return (law + _TINY).log()


def mean_kl(p: Tensor, log_q: Tensor) -> Tensor:
    """mean_i KL(p(.|i) || q(.|i)), over the rows that have a law."""
    return (p * (safe_log(p) - log_q)).sum() / p.sum().detach().round().clamp(min=1)
