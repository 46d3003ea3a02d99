"""The GUPA loss, and its best linear head: Torralba and Weiss, arXiv 2607.07470.

eps is the temperature, and t = 1/(2 eps). y is centred, and its covariance S has a trace of 1.
Frequencies are in cycles per pixel.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from cltheory_core.theory.pair_moments import PairMoments, generalised_eigenpairs, whitening

_TIED = 1e-6


def unit_power(z: Tensor) -> Tensor:
    """y, from z of shape (2, N, d): both views share one mean and one scale."""
    centred = z - z.mean(dim=(0, 1))
    return centred * centred.square().sum(dim=-1).mean().rsqrt()


def gupa_loss(difference: Tensor, covariance: Tensor, eps: Tensor | float) -> Tensor:
    """t E|y - y'|^2 - 1/2 logdet(S + eps I) - 1/2 tr(S (S + eps I)^-1), from E|y - y'|^2 and S."""
    identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
    # This form neither waits for a GPU, nor raises for a whole pack if one member is NaN.
    root, fault = torch.linalg.cholesky_ex(covariance + eps * identity)
    inverse_root = torch.linalg.solve_triangular(root, identity, upper=False)
    trace = len(covariance) - eps * inverse_root.square().sum()
    loss: Tensor = difference / (2 * eps) - root.diagonal().log().sum() - trace / 2
    return loss.where(fault == 0, torch.nan)


def loss_of_head(head: Tensor, moments: PairMoments, eps: float) -> float:
    """Of y = head (phi - mean), scaled to unit power."""
    of_y = moments.mapped(head)
    power = of_y.covariance.trace()
    return float(gupa_loss(of_y.difference.trace() / power, of_y.covariance / power, eps))


def marginal_cost(costs: Tensor, powers: Tensor, eps: float) -> Tensor:
    """lambda - r - r^2, with r = eps/(P + eps): the slope of 2 eps times the loss, in each P."""
    r = eps / (powers + eps)
    return costs - r - r.square()


def waterfill(costs: Tensor, eps: float) -> Tensor:
    """The P >= 0 with sum 1 that minimise sum lambda P - eps log(P + eps) - eps P/(P + eps).

    Wherever P > 0 the marginal cost is at one level, -m, so that r + r^2 = lambda + m.
    """
    above = (costs - costs.min()).double().cpu().numpy()

    def powers(log_least: float) -> Any:
        level = above + np.exp(log_least)  # lambda + m
        return np.maximum(0, eps * ((1 + np.sqrt(1 + 4 * level)) / (2 * level) - 1))

    r = eps / (2 + eps)  # The cheapest direction alone would take twice the budget.
    found = powers(
        scipy.optimize.brentq(lambda at: powers(at).sum() - 1, np.log(r + r * r), 1, xtol=1e-15)
    )
    return torch.from_numpy(found / found.sum()).to(costs.device)


@dataclass(frozen=True)
class GupaSolution:
    """The linear head that minimises the GUPA loss on fixed features. `solve_gupa` returns one.

    Call it on features to get the embedding y. Any rotation of y has the same loss. Below, C is the
    covariance of the features, and B is the second moment of the difference between two views.

    Attributes:
        costs: The eigenvalues lambda of B v = lambda C v, smallest first. A direction that the
            views leave unchanged costs 0, and a direction of pure noise costs 2.
        directions: The eigenvectors v, as columns, scaled so that v'Cv = 1.
        powers: The variance P that y has along each direction. The powers sum to 1, and only the
            first d can be positive.
        head: The head's matrix, of shape (d, features). Its rows are sqrt(P) v.
        mean: The mean of the features, which is subtracted before the head is applied.
        loss: The GUPA loss of the head, on the pairs that it was solved for.

    Example:
        >>> import torch
        >>> from cltheory import solve_gupa
        >>> x, noise = torch.randn(2, 512, 6, generator=torch.Generator().manual_seed(0))
        >>> solution = solve_gupa(x, x + 0.1 * noise, d=2, temperature=0.05)
        >>> solution(x).shape, round(float(solution.powers.sum()), 6)
        (torch.Size([512, 2]), 1.0)
    """

    costs: Tensor
    directions: Tensor
    powers: Tensor
    head: Tensor
    mean: Tensor
    loss: float

    def __call__(self, features: Tensor) -> Tensor:
        """Map features of shape (..., features) to the embedding y, of shape (..., d)."""
        return (features.to(self.mean) - self.mean) @ self.head.T


def tied_at(costs: Tensor, d: int) -> slice:
    """The directions that cost the same as the d-th, if they go on past it. Any of them will do."""
    if len(costs) <= d or costs[d] - costs[d - 1] > _TIED:
        return slice(0, 0)
    return slice(*(int((costs < costs[d - 1] + margin).sum()) for margin in (-_TIED, 2 * _TIED)))


def best_head(moments: PairMoments, d: int, eps: float, near: Tensor | None = None) -> GupaSolution:
    """Raises `ArithmeticError` if no feature varies.

    `near` is Cov(z, phi) for some embedding z. A tie is then settled in favour of z's directions.
    """
    costs, directions = generalised_eigenpairs(moments.difference, whitening(moments))
    costs, powers = costs.clamp(min=0), torch.zeros_like(costs)
    if near is not None and (tied := directions[:, tied_at(costs, d)]).numel():
        tied.copy_(tied @ torch.linalg.svd(near @ tied).Vh.T)
    powers[:d] = waterfill(costs[:d], eps)
    head = directions.new_zeros(d, len(directions))
    head[: len(costs)] = (directions * powers.sqrt()).T[:d]
    loss = loss_of_head(head, moments, eps)
    return GupaSolution(costs, directions, powers, head, moments.mean, loss)


def solve_gupa(first: Tensor, second: Tensor, *, d: int, temperature: float) -> GupaSolution:
    """Solve exactly for the linear head that minimises the GUPA loss on fixed features.

    GUPA (Gaussian uniformity plus alignment) is the large-batch limit of Euclidean InfoNCE for a
    Gaussian embedding. Its optimal head keeps the directions that differ least between two views,
    and divides the variance between them by waterfilling. The source is Torralba and Weiss, arXiv
    2607.07470.

    Args:
        first: The features of one view of each sample, of shape (n, features).
        second: The features of a second view of the same samples, of the same shape.
        d: The dimension of the embedding.
        temperature: The temperature eps in the similarity -|y - y'|^2 / (2 eps).

    Returns:
        The optimal head, which maps features to embeddings when it is called.

    Raises:
        ValueError: If the shapes differ or are not (n, features), a feature is not finite, no
            feature varies, or `d` or `temperature` is not positive.

    Example:
        The two views share their first feature, so the head uses only that one.

        >>> import torch
        >>> from cltheory import solve_gupa
        >>> first, second = torch.randn(2, 512, 3, generator=torch.Generator().manual_seed(0))
        >>> second[:, 0] = first[:, 0]
        >>> solve_gupa(first, second, d=1, temperature=0.05).head.abs().round()
        tensor([[1., 0., 0.]], dtype=torch.float64)
    """
    first, second = torch.as_tensor(first), torch.as_tensor(second)
    if first.ndim != 2 or first.shape != second.shape:
        shapes = f"{[*first.shape]} and {[*second.shape]}"
        raise ValueError(f"both views must have one shape (samples, features), and are {shapes}")
    if d < 1 or not 0 < temperature < np.inf:
        raise ValueError("d and the temperature must be positive")
    if not (pairs := torch.stack([first, second])).isfinite().all():
        raise ValueError("the features are not all finite")
    try:
        return best_head(PairMoments.of([pairs]), d, temperature)
    except ArithmeticError as error:
        raise ValueError(str(error)) from None


COLOUR_AXES = ("grey", "blue_yellow", "red_green")


def radial_frequencies(height: int, width: int, device: torch.device) -> Tensor:
    """|k| at each entry of `fft2`: (height, width)."""
    down, across = (torch.fft.fftfreq(side, device=device) for side in (height, width))
    return torch.hypot(down[:, None], across)


def distinct_frequencies(height: int, width: int) -> list[int]:
    """Places in the flattened `fft2`, one of each pair k and -k, which have the same power."""
    return [
        place
        for place in range(height * width)
        if place <= (-(place // width) % height) * width + (-place % width)
    ]


def on_colour_axes(x: Tensor) -> Tensor:
    """RGB along dimension -3, turned to `COLOUR_AXES`. One channel stays as it is.

    They are (1, 1, 1), (1, 0, -1) and (1, -2, 1) at unit length, near the principal axes of the
    colours in photographs.
    """
    if x.shape[-3] != 3:
        return x
    red, green, blue = x.unbind(-3)
    turned = (red + green + blue) / 3**0.5, (red - blue) / 2**0.5, (red - 2 * green + blue) / 6**0.5
    return torch.stack(turned, dim=-3)
