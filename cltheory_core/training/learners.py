"""Building trials' learners, and running several as one batched program."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call, stack_module_state, vmap

from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Moments
from cltheory_core.encoders.projector import build_network
from cltheory_core.objectives.base import Batch, Learner
from cltheory_core.objectives.siamese import ALIGNMENT, view_curves
from cltheory_core.streams import stream_seed


def build_learner(config: TrialConfig, moments: Moments) -> Learner:
    """The trial's initial state, on the data's device. It is drawn on the CPU, so is the same."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_seed(config.seed, "initialisation"))
        data = config.dataset.info
        network = build_network(config.encoder, data.shape, config.training, data.widths)
        for tower, own in zip(network.towers, moments.of_sides(data.widths), strict=True):
            tower.standardise = config.standardiser(own)
        learner = config.objective.build(network, config.training.d, data)
        if config.objective.contrastive and config.objective.provider:
            learner.register_forward_hook(_with_alignment)
        return learner.to(moments.mean.device)


def _with_alignment(
    learner: Learner, inputs: tuple[Batch], curves: dict[str, Tensor]
) -> dict[str, Tensor]:
    """The claims about contrastive objectives read this curve, which a plug-in need not log."""
    if ALIGNMENT.name in curves:
        return curves
    with torch.no_grad():
        return curves | {ALIGNMENT.name: view_curves(learner.embed(*inputs))[ALIGNMENT.name]}


class Stack:
    """Learners of one shape, whose tensors become rows of shared stacked tensors.

    Each learner stays a live view of its row, so hooks, analysers and saving need no unpacking.
    Nothing here or in the optimiser mixes rows, so one member's NaN cannot reach another.
    """

    def __init__(self, learners: Sequence[Learner], *, batched: bool = True) -> None:
        """Unless `batched`, the members run in turn, for code that may not work under vmap."""
        self._learners, self._batched = learners, batched
        self._state: dict[str, Tensor] = dict(learners[0].named_parameters())
        if len(learners) > 1:
            weights, buffers = stack_module_state(list(learners))
            self._state = weights | buffers
            for row, learner in enumerate(learners):
                for name, tensor in (*learner.named_parameters(), *learner.named_buffers()):
                    tensor.data = self._state[name].data[row]
        self.parameters = {name: t for name, t in self._state.items() if t.requires_grad}
        """Those that train."""

    def __len__(self) -> int:
        return len(self._learners)

    def row(self, stacked: Tensor, member: int) -> Tensor:
        """One member's part of a tensor that has a parameter's shape."""
        return stacked if len(self._learners) == 1 else stacked[member]

    def split(self, stacked: Tensor, sizes: list[int]) -> Sequence[Tensor]:
        """Such a tensor's parts for runs of so many members."""
        return [stacked] if len(sizes) == 1 else stacked.split_with_sizes(sizes)

    def is_matrix(self, name: str) -> bool:
        """Whether this parameter is a layer's weights, and no bias or normalisation's scale."""
        return self.row(self.parameters[name], 0).ndim > 1

    def join(self, rows: Sequence[Tensor]) -> Tensor:
        """The inverse of `row`."""
        return rows[0].clone() if len(self._learners) == 1 else torch.stack(list(rows))

    def __call__(self, batches: Batch) -> dict[str, Tensor]:
        """Each curve's value for every member, given their stacked batches."""
        first = self._learners[0]
        if len(self._learners) == 1:
            return {name: value[None] for name, value in first(batches.row(0)).items()}

        def member(state: dict[str, Tensor], *inputs: Any) -> dict[str, Tensor]:
            curves: dict[str, Tensor] = functional_call(first, state, (Batch(*inputs),))
            return curves

        if not self._batched:
            each = [
                member({name: rows[row] for name, rows in self._state.items()}, *batches.row(row))
                for row in range(len(self))
            ]
            return {name: torch.stack([curves[name] for curves in each]) for name in each[0]}
        in_dims = (0, *(None if field is None else 0 for field in batches))
        packed: dict[str, Tensor] = vmap(member, in_dims)(self._state, *batches)
        return packed
