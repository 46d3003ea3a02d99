"""Updating a pack's weights, so that each member moves as it would alone."""

import itertools
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from cltheory_core.training.learners import Stack
from cltheory_core.training_options import Training

_TRUST = 0.001
_UPDATES, _MOMENTS = "updates", ("exp_avg", "exp_avg_sq", "momentum_buffer")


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
    """torch's updates, which work element by element. Only LARS needs to know the members apart.

    It calls their functional forms: the classes import torch's compiler, a second for each worker.
    """

    def __init__(self, stack: Stack, training: Training) -> None:
        self._stack, self._training = stack, training
        self._state: dict[str, dict[str, Tensor]] = {kind: {} for kind in (_UPDATES, *_MOMENTS)}
        """By kind and then by weight, of those that have been updated."""
        own = 0 if training.optimiser == "lars" else training.weight_decay  # LARS applies its own.
        self._decays = {
            name: own if training.decay_biases or stack.is_matrix(name) else 0
            for name in stack.parameters
        }

    def update(self, loss: Tensor, step: int) -> None:
        """Nothing here waits for the device."""
        if not loss.requires_grad:  # Every weight is frozen.
            return
        for weight in self._stack.parameters.values():
            weight.grad = None
        loss.backward()
        if self._training.optimiser == "lars":
            self._scale_by_layer()
        gradients = {n: w.grad for n, w in self._stack.parameters.items() if w.grad is not None}
        descend = self._adam if self._training.optimiser in ("adam", "adamw") else self._sgd
        with torch.no_grad():
            for decay in {self._decays[name] for name in gradients}:
                alike = {n: g for n, g in gradients.items() if self._decays[n] == decay}
                descend(alike, learning_rate_at(step, self._training), decay)

    def moments(self) -> list[Tensor]:
        return [tensor for kind in _MOMENTS for tensor in self._state[kind].values()]

    def state_of(self, row: int) -> dict[str, dict[str, Tensor]]:
        """One member's, by kind and then by weight. It shares memory with the optimiser."""
        return {_UPDATES: dict(self._state[_UPDATES])} | {
            kind: {name: self._stack.row(rows, row) for name, rows in self._state[kind].items()}
            for kind in _MOMENTS
        }

    def restore(self, members: Sequence[Mapping[str, Mapping[str, Tensor]]]) -> None:
        """From each member's `state_of`."""
        for (kind, state), (name, weight) in itertools.product(
            self._state.items(), self._stack.parameters.items()
        ):
            if name in members[0].get(kind, {}):
                rows = [saved[kind][name].to(weight.device) for saved in members]
                state[name] = rows[0].clone() if kind == _UPDATES else self._stack.join(rows)

    def _adam(self, gradients: Mapping[str, Tensor], rate: float, decay: float) -> None:
        weights = {name: self._stack.parameters[name] for name in gradients}
        counts, means, squares = (self._state[k] for k in (_UPDATES, "exp_avg", "exp_avg_sq"))
        for name, weight in weights.items():
            if name not in counts:
                counts[name] = weight.new_zeros((), dtype=torch.float32)
                means[name], squares[name] = torch.zeros_like(weight), torch.zeros_like(weight)
        adam(
            params=[*weights.values()],
            grads=[*gradients.values()],
            exp_avgs=[means[name] for name in weights],
            exp_avg_sqs=[squares[name] for name in weights],
            max_exp_avg_sqs=[],
            state_steps=[counts[name] for name in weights],
            lr=rate,
            beta1=self._training.momentum,
            beta2=0.999,
            eps=1e-8,
            weight_decay=decay,
            decoupled_weight_decay=self._training.optimiser == "adamw",
            amsgrad=False,
            maximize=False,
            fused=True,
        )

    def _sgd(self, gradients: Mapping[str, Tensor], rate: float, decay: float) -> None:
        training, velocities = self._training, self._state["momentum_buffer"]
        buffers = [velocities.get(name) for name in gradients]  # The first update fills them in.
        sgd(
            params=[self._stack.parameters[name] for name in gradients],
            d_p_list=[*gradients.values()],
            momentum_buffer_list=buffers,
            lr=rate,
            momentum=training.momentum,
            nesterov=training.nesterov,
            weight_decay=decay,
            dampening=0,
            maximize=False,
            fused=True,
        )
        velocities |= {n: b for n, b in zip(gradients, buffers, strict=True) if b is not None}

    @torch.no_grad()
    def _scale_by_layer(self) -> None:
        for name, weight in self._stack.parameters.items():
            if weight.grad is not None and self._stack.is_matrix(name):
                weights, gradients = (
                    t.reshape(len(self._stack), -1) for t in (weight, weight.grad)
                )
                scaled = lars_gradient(weights, gradients, self._training.weight_decay)
                weight.grad.copy_(scaled.view_as(weight))
