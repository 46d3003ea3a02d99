"""Losses of every anchor against every candidate, in memory that is linear in their number."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

LOGITS_PER_TILE = 1 << 22


class Reduction(ABC):
    """From each row of logits to one number. A tile's first row is row `start` of them all."""

    def __init__(self, left_out: Sequence[int] = ()) -> None:
        """Anchor i's logit for candidate (i + offset) mod n is -inf, for each of these offsets."""
        self._left_out = left_out

    def logits(self, tile: Tensor, candidates: Tensor, start: int) -> Tensor:
        logits = tile @ candidates.mT
        for offset in self._left_out:
            for diagonal in (start + offset, start + offset - candidates.shape[-2]):
                logits.diagonal(diagonal, -2, -1).fill_(-torch.inf)
        return logits

    @abstractmethod
    def values(self, logits: Tensor, start: int) -> Tensor: ...

    @abstractmethod
    def slopes(self, logits: Tensor, start: int) -> Tensor:
        """The derivative of each row's value by each of its logits."""


class _LogPartition(Reduction):
    def values(self, logits: Tensor, start: int) -> Tensor:
        return logits.logsumexp(-1)

    def slopes(self, logits: Tensor, start: int) -> Tensor:
        return logits.softmax(-1)


class _CrossEntropy(Reduction):
    def values(self, logits: Tensor, start: int) -> Tensor:
        return -logits.log_softmax(-1).diagonal(start, -2, -1)

    def slopes(self, logits: Tensor, start: int) -> Tensor:
        errors = logits.softmax(-1)
        errors.diagonal(start, -2, -1).sub_(1)
        return errors


def partner_losses(anchors: Tensor, candidates: Tensor, own_offset: int | None = None) -> Tensor:
    """-log softmax_j(anchors_i . candidates_j) at j = i, from (..., n, d) to (..., n).

    With `own_offset`, candidate (i + own_offset) mod n is anchor i itself, and is left out.
    """
    return by_rows(_CrossEntropy(() if own_offset is None else (own_offset,)), anchors, candidates)


def log_partitions(anchors: Tensor, candidates: Tensor, left_out: Sequence[int] = ()) -> Tensor:
    """logsumexp_j(anchors_i . candidates_j), from (..., n, d) to (..., n)."""
    return by_rows(_LogPartition(left_out), anchors, candidates)


def by_rows(reduction: Reduction, anchors: Tensor, candidates: Tensor) -> Tensor:
    if anchors.shape[-2] * candidates.shape[-2] <= LOGITS_PER_TILE:
        return reduction.values(reduction.logits(anchors, candidates, 0), 0)
    values: Tensor = _InTiles.apply(anchors, candidates, reduction)
    return values


def row_tiles(rows: Tensor, against: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Blocks of (..., n, d), each with its first row's index, that fill one tile against those."""
    size = max(1, LOGITS_PER_TILE // against.shape[-2])
    return zip(range(0, rows.shape[-2], size), rows.split(size, dim=-2), strict=True)


class _InTiles(torch.autograd.Function):
    """Keeps no logits for the backward pass, which works each tile out again.

    Results go into tensors that exist before the loop: small ones made between the tiles would
    fragment the heap, and the process would grow as if it had kept every tile.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(anchors: Tensor, candidates: Tensor, reduction: Reduction) -> Tensor:
        values = torch.empty_like(anchors[..., 0])
        for start, tile in row_tiles(anchors, candidates):
            rows = slice(start, start + tile.shape[-2])
            values[..., rows] = reduction.values(reduction.logits(tile, candidates, start), start)
        return values

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        *tensors, ctx.reduction = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        (anchors, candidates), reduction = ctx.saved_tensors, ctx.reduction
        by_anchor, by_candidate = torch.empty_like(anchors), torch.zeros_like(candidates)
        for start, tile in row_tiles(anchors, candidates):
            rows = slice(start, start + tile.shape[-2])
            slopes = reduction.slopes(reduction.logits(tile, candidates, start), start)
            weights = upstream[..., rows, None]
            by_anchor[..., rows, :] = weights * (slopes @ candidates)
            by_candidate += slopes.mT @ (weights * tile)
        return by_anchor, by_candidate, None
