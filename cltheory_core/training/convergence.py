"""Whether training has converged: the trial's own loss on fixed batches, at three steps.

A training curve is too noisy to tell. On the same batches, most of that noise cancels.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from cltheory_core.metrics import CONVERGED, FROM_ZERO, ZERO_TO_ONE, Metric
from cltheory_core.training_options import Training

_SMALL = 0.01  # A slow loss has about ten times its late fall still to go.
_MOST_SAMPLES, _MOST_BATCHES, _STEPS_PER_BATCH = 1 << 15, 128, 16

WHOLE_FALL = Metric(
    "train.whole_fall", "How far the loss on fixed batches fell from step 0 to the end."
)
LATE_FALL = Metric(
    "train.late_fall", "How far the loss on fixed batches fell in the second half of training."
)
BATCH_SD = Metric(
    "train.batch_sd",
    "The standard deviation of the loss over the fixed batches, at the end of training.",
    range=FROM_ZERO,
)
METRICS = (
    Metric(
        CONVERGED,
        f"1 if |train.late_fall| plus two standard errors is under {_SMALL:.0%} of "
        f"train.whole_fall, and also under {_SMALL:.0%} of max(|loss|, 1). Otherwise 0.",
        range=ZERO_TO_ONE,
        is_pass_rate=True,
    ),
    WHOLE_FALL,
    LATE_FALL,
    BATCH_SD,
)


def watched_steps(training: Training) -> tuple[int, int, int]:
    return 0, training.steps // 2, training.steps


def batch_count(training: Training) -> int:
    """Few enough that evaluating them takes a small part of the training's time."""
    return max(
        2, min(training.steps // _STEPS_PER_BATCH, _MOST_SAMPLES // training.N, _MOST_BATCHES)
    )


def convergence(losses: Mapping[int, Tensor], training: Training) -> dict[str, float]:
    """From each batch's loss at the watched steps. Empty if one is missing or not finite.

    A loss that never fell has not converged: its network may have learned nothing.
    """
    if any(step not in losses for step in watched_steps(training)):
        return {}
    shared = min(map(len, losses.values()))  # A checkpoint may hold another number of batches.
    table = torch.stack([losses[step][:shared].cpu().double() for step in watched_steps(training)])
    if not table.isfinite().all():
        return {}
    first, middle, last = table
    whole, late = float((first - last).mean()), middle - last
    at_most = abs(float(late.mean())) + 2 * float(late.std()) / len(late) ** 0.5
    allowed = _SMALL * min(whole, max(1, abs(float(last.mean()))))
    return {
        CONVERGED: float(at_most < allowed),
        WHOLE_FALL.name: whole,
        LATE_FALL.name: float(late.mean()),
        BATCH_SD.name: float(last.std()),
    }
