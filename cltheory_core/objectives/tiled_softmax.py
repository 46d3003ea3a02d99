"""The cross-entropy of picking partners, in memory that is linear in their number."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

LOGITS_PER_TILE = 1 << 22


def partner_losses(anchors: Tensor, candidates: Tensor, own_offset: int | None = None) -> Tensor:
    """-log softmax_j(anchors_i . candidates_j) at j = i, from (..., n, d) to (..., n).

    With `own_offset`, candidate (i + own_offset) mod n is anchor i itself, and is left out.
    """
    if anchors.shape[-2] ** 2 <= LOGITS_PER_TILE:
        return _tile_losses(anchors, candidates, 0, own_offset)
    losses: Tensor = _InTiles.apply(anchors, candidates, own_offset)
    return losses


def row_tiles(rows: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Blocks of (..., n, d), each with its first row's index, that fill one tile against all n."""
    n = rows.shape[-2]
    size = max(1, LOGITS_PER_TILE // n)
    return zip(range(0, n, size), rows.split(size, dim=-2), strict=True)


def _logits(tile: Tensor, candidates: Tensor, start: int, own_offset: int | None) -> Tensor:
    logits = tile @ candidates.mT
    if own_offset is not None:
        for offset in (start + own_offset, start + own_offset - candidates.shape[-2]):
            logits.diagonal(offset, -2, -1).fill_(-torch.inf)
    return logits


def _tile_losses(tile: Tensor, candidates: Tensor, start: int, own_offset: int | None) -> Tensor:
    return -_logits(tile, candidates, start, own_offset).log_softmax(-1).diagonal(start, -2, -1)


class _InTiles(torch.autograd.Function):
    """Keeps no logits for the backward pass, which works each tile out again.

    Results go into tensors that exist before the loop: small ones made between the tiles would
    fragment the heap, and the process would grow as if it had kept every tile.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(anchors: Tensor, candidates: Tensor, own_offset: int | None) -> Tensor:
        losses = torch.empty_like(anchors[..., 0])
        for start, tile in row_tiles(anchors):
            rows = slice(start, start + tile.shape[-2])
            losses[..., rows] = _tile_losses(tile, candidates, start, own_offset)
        return losses

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        *tensors, ctx.own_offset = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        anchors, candidates = ctx.saved_tensors
        by_anchor, by_candidate = torch.empty_like(anchors), torch.zeros_like(candidates)
        for start, tile in row_tiles(anchors):
            rows = slice(start, start + tile.shape[-2])
            errors = _logits(tile, candidates, start, ctx.own_offset).softmax(-1)
            errors.diagonal(start, -2, -1).sub_(1)
            weights = upstream[..., rows, None]
            by_anchor[..., rows, :] = weights * (errors @ candidates)
            by_candidate += errors.mT @ (weights * tile)
        return by_anchor, by_candidate, None
