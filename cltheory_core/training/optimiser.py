"""Updating a pack's weights, so that each member moves as it would alone."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from cltheory_core.training.learners import Stack
from cltheory_core.training.team import Team
from cltheory_core.training_options import Training

_TRUST = 0.001
_UPDATES, _MOMENTS = "updates", ("exp_avg", "exp_avg_sq", "momentum_buffer")


def share_of_peak(step: int, training: Training) -> float:
    """The learning rate of the update that follows `step` others, over its peak. It is never 0."""
    rising = round(training.warmup * training.steps)
    if step < rising:
        return (step + 1) / rising
    if training.schedule == "constant":
        return 1
    return (1 + math.cos(math.pi * (step - rising) / (training.steps - rising))) / 2


def lars_gradient(weights: Tensor, gradients: Tensor, weight_decay: Tensor) -> Tensor:
    """LARS (You, Gitman and Ginsburg, arXiv 1708.03888), for a row of weights for each member."""
    decayed = gradients + weight_decay * weights
    size, slope = (rows.norm(dim=1, keepdim=True) for rows in (weights, decayed))
    return decayed * torch.where((size > 0) & (slope > 0), _TRUST * size / slope, 1)


class Optimiser:
    """torch's fused updates, called once for each run of members with one rate and one decay.

    It calls the kernels itself: torch's classes import its compiler, a second for each worker.
    """

    def __init__(
        self, stack: Stack, members: Sequence[Training], device: torch.device, team: Team
    ) -> None:
        self._stack, self._training, self._team = stack, members[0], team
        self._state: dict[str, dict[str, Tensor]] = {kind: {} for kind in (_UPDATES, *_MOMENTS)}
        """By kind and then by weight, of those that have been updated."""
        settings = [(member.learning_rate, member.weight_decay) for member in members]
        runs = [(*setting, len([*run])) for setting, run in itertools.groupby(settings)]
        peaks, self._decays, self._sizes = map(list, zip(*runs, strict=True))
        # A captured step reads its rates from the device. CUDA's kernels take them in float32.
        self._peaks = torch.tensor(peaks, dtype=torch.double).to(device)
        self._rates = self._peaks.to(
            torch.double if device.type == "cpu" else torch.float, copy=True
        )
        self._rate_of_run, self._share = self._rates.unbind(), 1.0
        self._decay_by_row = torch.tensor([[decay] for _, decay in settings]).to(device)
        # LARS applies its own decay.
        decays = any(self._decays) and self._training.optimiser != "lars"
        self._decayed = {
            name: decays and (self._training.decay_biases or stack.is_matrix(name))
            for name in stack.parameters
        }

    def schedule(self, step: int) -> None:
        """Set the rates for the update that follows `step` others."""
        if (share := share_of_peak(step, self._training)) != self._share:
            self._share = share
            self._rates.copy_(self._peaks * share)

    def update(self, loss: Tensor) -> None:
        """Nothing here waits for the device."""
        if not loss.requires_grad:  # Every weight is frozen.
            return
        for weight in self._stack.parameters.values():
            weight.grad = None
        loss.backward()
        gradients = {n: w.grad for n, w in self._stack.parameters.items() if w.grad is not None}
        self._team.average([*gradients.values()])
        if self._training.optimiser == "lars":
            self._scale_by_layer()
        with torch.no_grad():
            for decayed in {self._decayed[name] for name in gradients}:
                alike = {n: g for n, g in gradients.items() if self._decayed[n] == decayed}
                self._descend(alike, decayed=decayed)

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

    def _descend(self, gradients: Mapping[str, Tensor], *, decayed: bool) -> None:
        training, weights = self._training, {n: self._stack.parameters[n] for n in gradients}

        def state(kind: str) -> list[Tensor]:
            known = self._state[kind]
            for name in weights.keys() - known.keys():
                count = kind == _UPDATES
                known[name] = weights[name].new_zeros(() if count else weights[name].shape)
            return [known[name] for name in weights]

        update: Callable[..., None]
        options: dict[str, Any]
        if training.optimiser in ("adam", "adamw"):
            update = torch._fused_adam_ if training.optimiser == "adam" else torch._fused_adamw_
            moments, counts = [state("exp_avg"), state("exp_avg_sq")], state(_UPDATES)
            torch._foreach_add_(counts, 1)
            options = {"beta1": training.momentum, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
            options |= {"max_exp_avg_sqs": [], "state_steps": counts}
        else:
            update = torch._fused_sgd_
            moments = [state("momentum_buffer") if training.momentum else []]
            options = {"momentum": training.momentum, "nesterov": training.nesterov}
            options |= {"dampening": 0, "is_first_step": False}
        lists = [
            [self._stack.split(tensor, self._sizes) for tensor in tensors]
            for tensors in (weights.values(), gradients.values(), *moments)
        ]
        for run, (rate, decay) in enumerate(zip(self._rate_of_run, self._decays, strict=True)):
            own = ([parts[run] for parts in tensors] for tensors in lists)
            update(*own, lr=rate, weight_decay=decay * decayed, maximize=False, **options)

    @torch.no_grad()
    def _scale_by_layer(self) -> None:
        for name, weight in self._stack.parameters.items():
            if weight.grad is not None and self._stack.is_matrix(name):
                weights, gradients = (
                    t.reshape(len(self._stack), -1) for t in (weight, weight.grad)
                )
                scaled = lars_gradient(weights, gradients, self._decay_by_row)
                weight.grad.copy_(scaled.view_as(weight))
