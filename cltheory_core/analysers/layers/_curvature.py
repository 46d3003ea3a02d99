"""The top of the Hessian's and the Fisher's spectra, from products with vectors alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from cltheory_core.analysers.layers._held_out_loss import HeldOutLoss
from cltheory_core.analysers.subject import Unmeasurable
from cltheory_core.objectives.base import classifier_of

Product: TypeAlias = Callable[[HeldOutLoss, Sequence[Tensor], Tensor], Tensor]
_TOLERANCE, _MOST_RESTARTS = 1e-3, 50


def hessian_product(loss: HeldOutLoss, weights: Sequence[Tensor], vector: Tensor) -> Tensor:
    total = torch.zeros_like(vector)
    for term, share in loss.terms():
        slope = _gradient(term, weights, create_graph=True) @ vector
        total += share * _gradient(slope, weights) if slope.requires_grad else 0
    return total


def fisher_product(loss: HeldOutLoss, weights: Sequence[Tensor], vector: Tensor) -> Tensor:
    """Of the empirical Fisher E[gg'], where g is the gradient through one input's last output.

    It is scaled by the batch's inputs, so for a mean of terms it is that of one input's own term.
    """
    total, embedded = torch.zeros_like(vector), list[Tensor]()
    last = classifier_of(loss.learner) or loss.learner.network
    with last.register_forward_hook(lambda _, __, z: embedded.append(z)):
        for term, share in loss.terms():
            if not (passes := [z for z in embedded if z.requires_grad]):
                raise Unmeasurable("the objective does not call the whole network")
            embedded.clear()
            pulls = torch.autograd.grad(term, passes, retain_graph=True, materialize_grads=True)
            each = torch.cat(
                [(z * g).sum(-1).flatten() for z, g in zip(passes, pulls, strict=True)]
            )
            # The gradient of sum_i s_i each_i is linear in s, so its slope in s gives each g_i.v.
            mix = torch.zeros_like(each, requires_grad=True)
            mixed = _gradient(mix @ each, weights, create_graph=True)
            if not mixed.requires_grad:  # These weights lie beyond that output.
                continue
            (along,) = torch.autograd.grad(mixed @ vector, mix, retain_graph=True)
            total += share * len(each) * _gradient(along @ each, weights)
    return total


def top_eigenvalues(
    product: Product, loss: HeldOutLoss, weights: Sequence[Tensor], k: int
) -> Tensor:
    """The k largest, in that order, by ARPACK's Lanczos. Raises `Unmeasurable`."""
    size, device = sum(weight.numel() for weight in weights), weights[0].device

    def times(vector: Any, unit: float = 1) -> Any:
        with torch.enable_grad():
            found = product(loss, weights, torch.from_numpy(vector.ravel()).float().to(device))
        if not found.isfinite().all():
            raise Unmeasurable("it is not finite")
        return found.detach().double().cpu().numpy() / unit

    if size <= 4 * k:  # Lanczos would take as many products.
        whole = np.stack([times(axis) for axis in np.eye(size)])
        return torch.from_numpy(np.linalg.eigvalsh((whole + whole.T) / 2)).flip(0)[:k]
    start = np.random.default_rng(0).standard_normal(size) / size**0.5
    # ARPACK's tolerance is relative only for eigenvalues that are not tiny.
    if not (unit := float(np.linalg.norm(times(start)))):
        return torch.zeros(k, dtype=torch.double)
    operator = scipy.sparse.linalg.LinearOperator(
        (size, size), functools.partial(times, unit=unit), dtype=float
    )
    limits = {"tol": _TOLERANCE, "maxiter": _MOST_RESTARTS, "return_eigenvectors": False}
    try:
        values = scipy.sparse.linalg.eigsh(operator, k, which="LA", v0=start, **limits)
    except scipy.sparse.linalg.ArpackError:
        raise Unmeasurable("Lanczos did not converge: ask for fewer, with `top`") from None
    return unit * torch.from_numpy(values).sort(descending=True).values


def _gradient(value: Tensor, weights: Sequence[Tensor], *, create_graph: bool = False) -> Tensor:
    slopes = torch.autograd.grad(value, weights, create_graph=create_graph, materialize_grads=True)
    return parameters_to_vector(slope.contiguous() for slope in slopes)
