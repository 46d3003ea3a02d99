"""Solving for a network's linear head, in place of training it."""

from torch import Tensor

from cltheory_core.analysers.subject import NonFiniteOutput, TrialSubject
from cltheory_core.config import TrialConfig
from cltheory_core.encoders.projector import head_input_count, solver
from cltheory_core.encoders.solved import SolvedEncoder, SolvedHead, head_input
from cltheory_core.objectives.gupa import UnitPower
from cltheory_core.problems import Problem
from cltheory_core.theory.gupa import best_head
from cltheory_core.theory.pair_moments import PairMoments, principal_whitening

MOST_FEATURES = 8192


def pairs_to_solve_on(features: int) -> int:
    return max(16384, 16 * features)


def solver_conflicts(config: TrialConfig) -> list[Problem]:
    encoder, training, shape = config.encoder, config.training, config.dataset.info.shape
    if (method := solver(encoder, training)) is None:
        return []
    if isinstance(encoder, SolvedEncoder) and training.projector not in ("own", "none"):
        return [Problem("projector", f"{encoder.name} is solved whole, so takes none", "remove it")]
    if training.train_size:
        return [Problem("train_size", f"{method} is solved on fresh samples", "remove it")]
    if (count := head_input_count(encoder, shape, training.d)) > MOST_FEATURES:
        cause = f"{method} takes up to {MOST_FEATURES:,} features, and would get {count:,}"
        return [Problem("encoder", cause, "use smaller samples, or fewer features")]
    if method == "waterfilling" and not isinstance(config.objective, UnitPower):
        cause = f"waterfilling solves gupa, and not {config.objective.name}"
        return [Problem("objective", cause, "use gupa")]
    return []


def solve(subject: TrialSubject) -> None:
    """On the training split, if the network has a head that waits for it.

    Raises `NonFiniteOutput`, or `NoVariance`.
    """
    config = subject.config
    for head in subject.network.modules():
        if not isinstance(head, SolvedHead) or head.solved:
            continue
        d, count = len(head.weight), pairs_to_solve_on(len(head.mean))
        if solver(config.encoder, config.training) == "pca_whitening":
            clean = subject.chunks("train", config.dataset.info.train_size or count, views=0)
            moments = PairMoments.of(_features(subject, x).expand(2, -1, -1) for x, _ in clean)
            axes = principal_whitening(moments.covariance)[:, :d]
            head.weight[: axes.shape[1]] = axes.T / axes.shape[1] ** 0.5
        elif isinstance(config.objective, UnitPower):
            pairs = (x.flatten(0, 1) for x in subject.training_pairs("train", count))
            moments = PairMoments.of(_features(subject, x).unflatten(0, (2, -1)) for x in pairs)
            head.weight.copy_(best_head(moments, d, config.objective.temperature).head)
        head.mean.copy_(moments.mean)
        head.solved.fill_(True)


def _features(subject: TrialSubject, x: Tensor) -> Tensor:
    features, _ = head_input(subject.network, x)
    if not features.isfinite().all():
        raise NonFiniteOutput
    return features
