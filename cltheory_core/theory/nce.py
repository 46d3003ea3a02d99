"""Noise-contrastive estimation: Gutmann and Hyvarinen, AISTATS 2010 and JMLR 13 (2012).

A logit is log p(x) - log p_noise(x) - log nu, and a score the gradient of log p in the parameters.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def nce_loss(logits: Tensor, n: int) -> Tensor:
    """The logistic loss for each data sample, from (..., points), of which the first n are data."""
    return -(logsigmoid(logits[..., :n]).sum(-1) + logsigmoid(-logits[..., n:]).sum(-1)) / n


def asymptotic_error(draws: Iterable[tuple[Tensor, Tensor]], ratio: float) -> float:
    """The limit of N E|estimate - truth|^2, from the true model's scores and logits on data.

    With P the chance that a point is noise, I = E[P s s'] and m = E[P s], the estimate's covariance
    is (I^-1 - (1 + 1/nu) I^-1 m m' I^-1) / N.
    """
    count, information, mean = 0, torch.zeros(()), torch.zeros(())
    for scores, logits in draws:
        weighted = scores * torch.sigmoid(-logits)[:, None]
        information, mean = information + weighted.T @ scores, mean + weighted.sum(dim=0)
        count += len(scores)
    inverse = torch.linalg.pinv(information / count, hermitian=True)
    return float(inverse.trace() - (1 + 1 / ratio) * (inverse @ mean / count).square().sum())


def distance_to_optimum(draws: Iterable[tuple[Tensor, Tensor, Tensor]]) -> float:
    """From the scores, the logits and the truth (1 for data) of every training point.

    It is the Gauss-Newton step that remains, squared in the metric of the summed loss's curvature,
    for each parameter. The true parameters lie at about 1, so sampling error is the unit.
    """
    curvature, slope = torch.zeros(()), torch.zeros(())
    for scores, logits, truth in draws:
        chance = torch.sigmoid(logits)
        curvature = curvature + (scores * (chance * (1 - chance))[:, None]).T @ scores
        slope = slope + (chance - truth) @ scores
    units = curvature.diagonal().sqrt().clamp(min=1e-150)  # Features may differ vastly in scale.
    ridge = 1e-10 * torch.eye(len(slope), dtype=slope.dtype)
    step = torch.linalg.solve(curvature / units / units[:, None] + ridge, slope / units)
    return float(step @ (slope / units)) / len(slope)
