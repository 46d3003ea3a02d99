"""The laws p(j|i) and q(j|i) of I-Con: Alshammari et al., arXiv 2504.16929.

Each has a row for each point i and a column for each candidate j. `allowed` is true of candidates.
"""

import math

import torch
from torch import Tensor

_BISECTIONS, _OCTAVES = 26, 48
_TINY = 1e-30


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
    octave = torch.zeros_like(gaps[:, :1])
    for halving in range(1, _BISECTIONS + 1):
        entropy = torch.special.entr((-gaps * octave.exp2()).softmax(dim=1)).sum(1, keepdim=True)
        octave = octave + (entropy - math.log(perplexity)).sign() * _OCTAVES / 2**halving
    return (-gaps * octave.exp2()).softmax(dim=1)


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
