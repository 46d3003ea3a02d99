"""Updating a pack's weights, so that each member moves as it would alone."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from cltheory_core.training.learners import Stack
from cltheory_core.training_options import Training

_TRUST = 0.001
_MOMENTS = ("exp_avg", "exp_avg_sq", "momentum_buffer")


def learning_rate_at(step: int, training: Training) -> float:
    """Of the update that follows `step` others. It is never 0."""
    rising = round(training.warmup * training.steps)
    if step < rising:
        return training.learning_rate * (step + 1) / rising
    if training.schedule == "constant":
        return training.learning_rate
    fallen = (step - rising) / (training.steps - rising)
    return training.learning_rate * (1 + math.cos(math.pi * fallen)) / 2


def lars_gradient(weights: Tensor, gradients: Tensor, weight_decay: float) -> Tensor:
    """LARS (You, Gitman and Ginsburg, arXiv 1708.03888), for a row of weights for each member."""
    decayed = gradients + weight_decay * weights
    size, slope = (rows.norm(dim=1, keepdim=True) for rows in (weights, decayed))
    return decayed * torch.where((size > 0) & (slope > 0), _TRUST * size / slope, 1)


class Optimiser:
    """torch's, which work element by element. Only LARS needs to know the members apart."""

    def __init__(self, stack: Stack, training: Training) -> None:
        self._stack, self._training = stack, training
        self._inner = _torch_optimiser([*stack.parameters.values()], training)

    def update(self, loss: Tensor, step: int) -> None:
        """Nothing here waits for the device."""
        if not loss.requires_grad:  # Every weight is frozen.
            return
        self._inner.zero_grad()
        loss.backward()
        if self._training.optimiser == "lars":
            self._scale_by_layer()
        self._inner.param_groups[0]["lr"] = learning_rate_at(step, self._training)
        self._inner.step()

    def moments(self) -> list[Tensor]:
        states = self._inner.state.values()
        return [state[name] for state in states for name in _MOMENTS if name in state]

    def state_of(self, row: int) -> dict[str, dict[str, Tensor]]:
        """One member's, by kind and then by weight. It shares memory with the optimiser."""
        saved: dict[str, dict[str, Tensor]] = {kind: {} for kind in ("updates", *_MOMENTS)}
        for name, weight in self._stack.parameters.items():
            for kind, tensor in self._inner.state.get(weight, {}).items():
                if kind == "step":
                    saved["updates"][name] = tensor
                else:
                    saved[kind][name] = self._stack.row(tensor, row)
        return saved

    def restore(self, members: Sequence[Mapping[str, Mapping[str, Tensor]]]) -> None:
        """From each member's `state_of`."""
        for name, weight in self._stack.parameters.items():
            for kind in ("updates", *_MOMENTS):
                if name in members[0].get(kind, {}):
                    rows = [saved[kind][name].to(weight.device) for saved in members]
                    if kind == "updates":
                        self._inner.state[weight]["step"] = rows[0].clone()
                    else:
                        self._inner.state[weight][kind] = self._stack.join(rows)

    @torch.no_grad()
    def _scale_by_layer(self) -> None:
        for weight in self._stack.parameters.values():
            if weight.grad is not None and self._stack.row(weight, 0).ndim > 1:
                weights, gradients = (
                    t.reshape(len(self._stack), -1) for t in (weight, weight.grad)
                )
                scaled = lars_gradient(weights, gradients, self._training.weight_decay)
                weight.grad.copy_(scaled.view_as(weight))


def _torch_optimiser(weights: list[Tensor], training: Training) -> torch.optim.Optimizer:
    groups, rate = [{"params": weights}], training.learning_rate
    momentum, decay = training.momentum, training.weight_decay
    if training.optimiser in ("adam", "adamw"):
        adam = torch.optim.Adam if training.optimiser == "adam" else torch.optim.AdamW
        return adam(groups, rate, betas=(momentum, 0.999), weight_decay=decay, fused=True)
    decay = decay if training.optimiser == "sgd" else 0  # LARS has applied its own.
    return torch.optim.SGD(
        groups, rate, momentum, weight_decay=decay, nesterov=training.nesterov, fused=True
    )
