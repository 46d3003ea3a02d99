"""Dividing a network's pass over a batch into chunks, and among processes.

Chunks use gradient caching: Gao, Zhang, Han and Callan, arXiv 2101.06983.
"""

import contextlib
import contextvars
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from cltheory_core.encoders.base import Network, passes_through
from cltheory_core.training.team import ALONE, Team, WholeBatchNorm


def chunk_rows(rows: int, n: int, chunks: int, device: torch.device) -> Sequence[Tensor]:
    """The rows of each chunk, where they are several views of n samples, view after view.

    The samples that share a chunk in one view are spread over the chunks in the next. Otherwise
    BatchNorm's statistics would give away in which chunk a view's partner is.
    """
    view, sample = (row := torch.arange(rows, device=device)) // n, row % n
    chunk = (sample + view * (sample // chunks)) % chunks
    return chunk.argsort(stable=True).tensor_split(chunks)


@dataclass(frozen=True)
class Division:
    """Within `applied`, a network's call gives all its rows, though no one pass holds them all."""

    n: int
    micro_batch: int | None
    team: Team

    @property
    def divides(self) -> bool:
        return bool(self.micro_batch) or self.team.size > 1

    def applied(self) -> contextlib.AbstractContextManager[None]:
        return passes_through(self._embed if self.divides else None)

    def _embed(self, network: Network, x: Tensor) -> Tensor:
        """What cannot be divided, each process does whole. The mean gradient is right even so."""
        with passes_through(None):
            if self.micro_batch and not x.requires_grad:
                views = 2 if len(x) > self.n else 1
                count = math.ceil(len(x) / (views * self.micro_batch))
                return self._in_chunks(network, x, chunk_rows(len(x), self.n, count, x.device))
            if x.requires_grad or len(x) < self.team.size:
                whole: Tensor = network(x)
                return whole
            own = self.team.share(len(x))
            with WholeBatchNorm(self.team):
                z = network(x[own])
            return self.team.gather(z, own.start, len(x))

    def _in_chunks(self, network: Network, x: Tensor, chunks: Sequence[Tensor]) -> Tensor:
        """A process takes whole chunks, so their BatchNorm is the same however many there are."""
        team = self.team if len(chunks) >= self.team.size else ALONE
        own = team.share(len(chunks))
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        z: Tensor = _Cached.apply(network, x, chunks[own], *weights)
        if team.size > 1:
            z = team.gather(z, sum(map(len, chunks[: own.start])), len(x))
        return z.index_select(0, torch.cat([*chunks]).argsort())


class _Cached(torch.autograd.Function):
    """Keeps no activations. The backward pass runs each chunk again, and pushes its gradient back.

    That pass has the first one's random draws and precision, and changes no buffer.
    """

    @staticmethod
    def forward(ctx: Any, network: Network, x: Tensor, chunks: Any, *weights: Tensor) -> Tensor:
        ctx.network, ctx.chunks, ctx.context = network, chunks, contextvars.copy_context()
        # In a pack, the network holds this member's tensors only for now.
        ctx.state = dict(network.named_parameters()), dict(network.named_buffers())
        ctx.draws = torch.get_rng_state(), torch.cuda.get_rng_state(x.device) if x.is_cuda else None
        ctx.save_for_backward(x)
        return torch.cat([network(x.index_select(0, rows)) for rows in chunks])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (weights, buffers) = ctx.saved_tensors, ctx.state
        trained = {n: w.detach().requires_grad_() for n, w in weights.items() if w.requires_grad}
        state = weights | trained | {name: buffer.clone() for name, buffer in buffers.items()}
        gradients = upstream.split([len(rows) for rows in ctx.chunks])
        with _drawing_again(x.device, *ctx.draws), torch.enable_grad():
            for rows, gradient in zip(ctx.chunks, gradients, strict=True):
                chunk = x.index_select(0, rows)
                ctx.context.run(functional_call, ctx.network, state, (chunk,)).backward(gradient)
        return None, None, None, *(weight.grad for weight in trained.values())


@contextlib.contextmanager
def _drawing_again(device: torch.device, host: Tensor, card: Tensor | None) -> Iterator[None]:
    with torch.random.fork_rng(devices=[] if card is None else [device]):
        torch.set_rng_state(host)
        if card is not None:
            torch.cuda.set_rng_state(card, device)
        yield
