import torch
from torch import Tensor


def whitener(centred: Tensor) -> Tensor:
    """W, in float64, such that the rows of `centred @ W` have covariance I. Largest variance last.

    Directions that hold only rounding are dropped, and so are all but one for every 8 samples.
    """
    x = centred.double()
    variances, axes = torch.linalg.eigh(x.T @ x / len(x))
    kept = (variances > 1e-9 * variances[-1]).nonzero()[-max(1, len(x) // 8) :, 0]
    scaled: Tensor = axes[:, kept] / variances[kept].sqrt()
    return scaled
