"""The processes that train one trial together, through torch.distributed.

Each holds the whole state, draws the whole batch and works out the whole loss. Only the network's
passes are divided, so no objective needs to know.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.overrides import TorchFunctionMode


@dataclass(frozen=True)
class Team:
    """This process's place among them, in torch's default process group."""

    rank: int
    size: int

    def share(self, count: int) -> slice:
        """Its own of so many pieces of work."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, own: Tensor, start: int, count: int) -> Tensor:
        """All `count` rows, of which `own` are those from `start`. Gradients flow back to them."""
        whole: Tensor = _Gather.apply(own, start, count, self.size)
        return whole

    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place. Every process gets the same bits, so their weights never drift apart."""
        if self.size > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            means = (flat / self.size).split([tensor.numel() for tensor in tensors])
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean.view_as(tensor))

    def check_alike(self, step: int, draws: Tensor) -> None:
        """Raises `RuntimeError` unless all stand at this step, and have drawn these numbers."""
        some = draws.flatten()[:: 1 + draws.numel() // 4096].double()
        rows = self.gather(torch.cat([some.new_full([1], step), some])[None], self.rank, self.size)
        if (rows[:, 0] != step).any():
            raise RuntimeError("this trial's workers could not all read its last checkpoint")
        if (rows[:, 1:] - rows[0, 1:]).abs().max() > 1e-3 * rows[0, 1:].abs().max():
            raise RuntimeError(
                "this trial's workers draw different batches from one seed, as GPUs of "
                "different models do; run it on GPUs of one model"
            )


ALONE = Team(rank=0, size=1)


class _Gather(torch.autograd.Function):
    """Every process has the whole loss, and so the whole gradient at the gathered rows.

    The weights' gradient is the sum of what the processes find from their own rows. They are
    averaged, as those of the objective's own heads must be, so each is scaled up here.
    """

    @staticmethod
    def forward(ctx: Any, own: Tensor, start: int, count: int, size: int) -> Tensor:
        ctx.rows, ctx.size = slice(start, start + len(own)), size
        whole = own.new_zeros(count, *own.shape[1:])
        whole[ctx.rows] = own
        distributed.all_reduce(whole)  # Unlike all_gather, it takes shares of unequal size.
        return whole

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.size * upstream[ctx.rows], None, None, None


class WholeBatchNorm(TorchFunctionMode):
    """Within this, BatchNorm sees every process's rows. torch's SyncBatchNorm needs cards."""

    def __init__(self, team: Team) -> None:
        super().__init__()
        self._team = team

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        run = self._batch_norm if func is functional.batch_norm else func
        return run(*args, **kwargs or {})

    def _batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if not training:
            return functional.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
        with torch.no_grad():
            var, mean = torch.var_mean(x.float(), _across(x), correction=0)
            own = torch.stack([torch.full_like(mean, x.numel() // len(mean)), mean, var])
            everyones = self._team.gather(own[None], self._team.rank, self._team.size)
            counts, means, variances = everyones.unbind(1)
            count = counts.sum(dim=0)
            mean = (counts * means).sum(dim=0) / count
            var = (counts * (variances + (means - mean).square())).sum(dim=0) / count
            if running_mean is not None and running_var is not None:
                running_mean.lerp_(mean, momentum)
                running_var.lerp_(var * count / (count - 1), momentum)
        weight = torch.ones_like(mean) if weight is None else weight
        bias = torch.zeros_like(mean) if bias is None else bias
        y: Tensor = _Normalise.apply(x, weight, bias, mean, var, count, eps)
        return y


class _Normalise(torch.autograd.Function):
    """By the whole batch's mean and variance. Like torch's own, it keeps only its input."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        x, weight, bias, mean, var, count, eps = inputs
        ctx.save_for_backward(x, weight, mean, (var + eps).rsqrt(), count)
        return functional.batch_norm(x, mean, var, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, *by_channel = ctx.saved_tensors
        weight, mean, scale, count = (t.view(-1, *[1] * (x.ndim - 2)) for t in by_channel)
        normalised, upstream = (x - mean) * scale, upstream.float()
        own = torch.stack([(upstream * normalised).sum(_across(x)), upstream.sum(_across(x))])
        distributed.all_reduce(sums := own.clone())
        slope, level = sums.view(2, *mean.shape) / count
        by_input = weight * scale * (upstream - level - normalised * slope)
        return by_input.to(x.dtype), own[0], own[1], None, None, None, None


def _across(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]
