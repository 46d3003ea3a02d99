"""A network's head, beside the one that waterfilling gives for the same features."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.gupa._shared import GupaAnalyser, eps_of, lacks_unit_power
from cltheory_core.analysers.subject import NonFiniteOutput, Subject, TrialSubject, Unmeasurable
from cltheory_core.charts import Chart
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Split
from cltheory_core.encoders.projector import head_input_count
from cltheory_core.encoders.solved import head_input
from cltheory_core.metrics import FROM_ZERO, TASK, ZERO_TO_ONE, Law, Metric
from cltheory_core.part import register
from cltheory_core.theory import gupa
from cltheory_core.theory.pair_moments import NoVariance, PairMoments

NONLINEAR = 0.001
_MOST_FEATURES, _MOST_DRAWN, _PAIRS_PER_FEATURE = 4096, 256, 16


@register
class Allocation(GupaAnalyser):
    """Solves GUPA on the network's own features, and compares the embedding with that solution.

    The solution is fitted to `samples` training pairs, and scored on held-out ones. Pairs are
    formed as in training, and each embedding is scaled to a total variance (or power) of 1.
    """

    name = "allocation"
    metrics = (
        Metric(
            "gupa_loss",
            "The GUPA loss of the embedding.",
            Law("no less than its optimum, for a linear head", given_by="optimal_gupa_loss"),
            headline=True,
            goal="minimize",
            scale_set_by=("temperature", *TASK),
        ),
        Metric(
            "optimal_gupa_loss",
            "The lowest gupa_loss that any linear head on the features can reach on the same "
            "pairs.",
            scale_set_by=("temperature", *TASK),
        ),
        Metric(
            "optimum_gap",
            "gupa_loss minus optimal_gupa_loss. It overstates the true gap, because that "
            "optimum is fitted to the pairs that score it.",
            goal="minimize",
            scale_set_by=("temperature", *TASK),
        ),
        Metric(
            "solution_gap",
            "gupa_loss minus that of the head solved on training pairs. It understates the true "
            "gap, and can be negative.",
            scale_set_by=("temperature", *TASK),
        ),
        Metric(
            "solution_cka",
            "Linear CKA between the embedding and that of the head solved on training pairs. 1 if "
            "they differ only by a rotation and a scale.",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "misallocated_power",
            "Half the summed difference between the learned and the predicted power, over the "
            "features' generalised eigenvectors. From 0 to 1.",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "nonlinear_power",
            "The fraction of the embedding's variance that is not a linear function of the "
            "features.",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "cost_gap",
            "The cost lambda of eigenvector d + 1 minus that of eigenvector d, if the latter "
            "has any power. Near 0, the loss can hardly tell them apart, and a low solution_cka "
            "says little.",
        ),
        Metric(
            "filled_directions",
            "The number of eigenvectors to which waterfilling gives any power.",
            range=FROM_ZERO,
        ),
    )

    def lacks(self, config: TrialConfig) -> str | None:
        if lack := lacks_unit_power(config):
            return lack
        count = head_input_count(config.encoder, config.dataset.info.shape, config.training.d)
        if max(count, config.training.d) > _MOST_FEATURES:
            return f"at most {_MOST_FEATURES:,} features, and a d of no more"
        return super().lacks(config)

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial()
        config = subject.config
        d, eps = config.training.d, eps_of(config)
        fitted = _joint_moments(subject, "train", self.samples)
        scored = _joint_moments(subject, subject.scored, self.available(config))
        # Each holds the features and then z, so that either head is a matrix on both.
        identity = torch.eye(len(fitted.mean), dtype=torch.double)
        features, own = identity[:-d], identity[-d:]
        if not scored.mapped(own).covariance.trace() > 0:
            raise Unmeasurable("the embedding is constant")
        cross = own @ fitted.covariance @ features.T
        try:
            solved = gupa.best_head(fitted.mapped(features), d, eps, near=cross)
            best = gupa.best_head(scored.mapped(features), d, eps)
        except NoVariance as reason:
            raise Unmeasurable(str(reason)) from None
        loss, rival = gupa.loss_of_head(own, scored, eps), solved.head @ features
        loadings = cross @ solved.directions
        learned = loadings.square().sum(dim=0) / fitted.mapped(own).covariance.trace()
        unexplained = max(0, 1 - float(learned.sum()))
        values = {
            "gupa_loss": loss,
            "optimal_gupa_loss": best.loss,
            "optimum_gap": loss - best.loss,
            "solution_gap": loss - gupa.loss_of_head(rival, scored, eps),
            "solution_cka": _cka(own, rival, scored.covariance),
            "misallocated_power": (float((learned - solved.powers).abs().sum()) + unexplained) / 2,
            "nonlinear_power": unexplained,
            "filled_directions": float(solved.powers.count_nonzero()),
        }
        if len(solved.costs) > d and solved.powers[d - 1]:
            values["cost_gap"] = float(solved.costs[d] - solved.costs[d - 1])
        notes = _notes(solved, d, unexplained, self.available(config))
        return Findings(values, [*notes], _charts(solved, learned, d, eps))


def _notes(solved: gupa.GupaSolution, d: int, nonlinear: float, pairs: int) -> Iterator[str]:
    if nonlinear > NONLINEAR:
        yield "the projector is not linear, so optimum_gap can be negative"
    if pairs < _PAIRS_PER_FEATURE * len(solved.costs):
        yield (
            f"optimum_gap is far too high with {pairs:,} held-out pairs for {len(solved.costs):,} "
            "features, even for the exact solution: read solution_gap"
        )
    if (tied := gupa.tied_at(solved.costs, d)).stop and solved.powers[d - 1]:
        yield (
            f"solution_cka: eigenvectors {tied.start + 1} to {tied.stop} cost the same, so the "
            f"{d - tied.start} nearest to the embedding are taken"
        )


def _joint_moments(subject: TrialSubject, split: Split, count: int) -> PairMoments:
    """Of the features and z, side by side, on the CPU."""

    def both(pairs: Tensor) -> Tensor:
        joined = torch.cat(head_input(subject.network, pairs.flatten(0, 1)), dim=1)
        if not joined.isfinite().all():
            raise NonFiniteOutput
        return joined.view(2, -1, joined.shape[1])

    def moments() -> PairMoments:
        return PairMoments.of(map(both, subject.training_pairs(split, count))).cpu()

    remember = subject.for_all_blocks if split == "train" else subject.once
    return remember(("joint moments", split, count), moments)


def _cka(one: Tensor, other: Tensor, covariance: Tensor) -> float:
    def size(left: Tensor, right: Tensor) -> Tensor:
        norm: Tensor = (left @ covariance @ right.T).norm()
        return norm

    return float(size(one, other) ** 2 / (size(one, one) * size(other, other)))


def _charts(solved: gupa.GupaSolution, learned: Tensor, d: int, eps: float) -> list[Chart]:
    count = min(len(learned), 2 * d, _MOST_DRAWN)
    costs, predicted, learned = solved.costs[:count], solved.powers[:count], learned[:count]
    ranks, label = rounded(torch.arange(1, count + 1)), "eigenvector, by cost"
    # Raised by 2, a direction's marginal cost starts at lambda, and rises as it fills.
    empty, filled, reached = (
        rounded(2 + gupa.marginal_cost(costs, powers, eps))
        for powers in (0 * costs, predicted, learned)
    )
    return [
        Chart(
            title="Water levels",
            x_label=label,
            y_label="cost, and marginal cost + 2",
            style="points",
            x=ranks,
            y=reached,
            floor=empty,
            expected=filled,
            expected_label="waterfilling",
        ),
        Chart(
            title="Power allocation",
            x_label=label,
            y_label="share of the power",
            style="points",
            x=ranks,
            y=rounded(learned),
            expected=rounded(predicted),
            expected_label="waterfilling",
        ),
    ]
