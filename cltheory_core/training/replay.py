"""Launching a whole training step at once, as a CUDA graph."""

import functools
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Inputs = TypeVar("Inputs")
_EAGER_STEPS = 2  # They start CUDA's libraries, and make the optimiser's state.


class Replay(Generic[Inputs]):
    """Runs a step as it is at first, and from then on replays the kernels that it launched.

    The step must change tensors in place, wait for nothing, and read no Python state that changes
    within a phase. Its inputs keep their shapes.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._steps = device, 0
        self._phase: Hashable = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []

    def __call__(self, step: Callable[[Inputs], None], inputs: Inputs, phase: Hashable) -> None:
        if phase != self._phase:
            self.release()
        self._phase, self._steps = phase, self._steps + 1
        tensors = [leaf for leaf in tree_leaves(inputs) if leaf is not None]
        with torch.cuda.device(self._device):
            if self._graph:
                if tensors:
                    torch._foreach_copy_(self._inputs, tensors)
                self._graph.replay()
                return
            usual, aside = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
            if self._steps <= _EAGER_STEPS:
                aside.wait_stream(usual)
                with torch.cuda.stream(aside):
                    step(inputs)
                usual.wait_stream(aside)
                return
            # Its own inputs, because it overwrites them and these may be views of the data.
            own, graph = tree_map_only(Tensor, Tensor.clone, inputs), torch.cuda.CUDAGraph()
            capture = torch.cuda.graph(graph, stream=aside, capture_error_mode="thread_local")
            with torch.cuda.stream(usual), capture:  # A failed capture would leave its own stream.
                step(own)
            graph.replay()
        self._graph, self._inputs = graph, [t for t in tree_leaves(own) if t is not None]

    def release(self) -> None:
        """Give back the graph's memory, which nothing else can use."""
        self._graph, self._inputs, self._steps = None, [], 0


@functools.cache
def _side_stream(card: int) -> torch.cuda.Stream:
    """The default stream cannot be captured. cuBLAS keeps a workspace for each that it sees."""
    return torch.cuda.Stream(card)
