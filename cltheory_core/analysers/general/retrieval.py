"""Whether two towers find each other's partners, and how far apart they lie."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.charting import histogram
from cltheory_core.analysers.subject import Subject, TrialSubject, Unmeasurable
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import COSINE, FROM_ZERO, TASK, ZERO_TO_ONE, Metric
from cltheory_core.part import register

_DIRECTIONS = {"": ("first", "second"), "reverse_": ("second", "first")}
_RANKS = (1, 5)


def rivals_ahead(cosines: Tensor, same_query: Tensor, same_answer: Tensor) -> Tensor:
    """For each row's query, how many distinct wrong answers are as close as its best right one.

    Column j is pair j's answer. The masks say which pairs have equal queries, and equal answers.
    """
    earliest = same_query.byte().argmax(dim=1)  # The first pair with each row's query.
    right = torch.zeros_like(cosines).index_add_(0, earliest, same_answer.to(cosines))[earliest] > 0
    best = cosines.where(right, -torch.inf).amax(dim=1, keepdim=True)
    repeats = same_answer.tril(-1).any(dim=1)
    return ((cosines >= best) & ~right & ~repeats).sum(dim=1)


def _recall(prefix: str, k: int) -> Metric:
    query, answer = _DIRECTIONS[prefix]
    return Metric(
        f"{prefix}recall_at_{k}",
        f"Fraction of held-out {query} sides whose partner is in the top {k} of the gallery's "
        f"{answer} sides, by cosine. A tie counts as a miss.",
        headline=k == 1,
        goal="maximize",
        range=ZERO_TO_ONE,
        is_share=True,
    )


@register
class Retrieval(Analyser):
    """Cross-modal retrieval: each side of a held-out pair must find its partner in a gallery.

    If a side occurs in several pairs, as an image does with several captions, any of its partners
    counts as correct.
    """

    name = "retrieval"
    of_each_tower = False
    metrics = (
        *(_recall(prefix, k) for prefix in _DIRECTIONS for k in _RANKS),
        Metric("gallery_size", "Number of pairs in each gallery.", range=FROM_ZERO),
        Metric(
            "modality_gap",
            "|E u - E v|, the distance between the two towers' mean unit embeddings. For n "
            "samples, noise alone gives up to sqrt(2/n).",
            headline=True,
            range=(0, 2),
        ),
        Metric(
            "pair_cosine",
            "E[u.v], the mean cosine between a pair's two sides.",
            range=COSINE,
            scale_set_by=TASK,
        ),
    )

    gallery: int = Field(1000, ge=2, le=8192)
    """Number of pairs in a gallery, or all the pairs if there are fewer. The samples are cut into
    whole galleries. Recall falls as this grows."""

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        return any(config.objective.two_towers for config in configs)

    def lacks(self, config: TrialConfig) -> str | None:
        return super().lacks(config) if config.objective.two_towers else "paired data"

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial("both towers")
        u, v = subject.unit_partners(self.samples)
        # Leaving out a block takes away its queries. The galleries keep their size.
        size, ahead = subject.for_all_blocks((self, subject.scored), lambda: self._ahead(subject))
        ahead = subject.kept(ahead, subject.scored, self.samples)
        ahead = ahead[ahead[:, 0] >= 0]
        values = {
            f"{prefix}recall_at_{k}": int((ahead[:, direction] < k).sum()) / len(ahead)
            for direction, prefix in enumerate(_DIRECTIONS)
            for k in _RANKS
        }
        values["gallery_size"] = size
        values["modality_gap"] = float((u - v).double().mean(dim=0).norm())
        values["pair_cosine"] = float((u * v).sum(dim=1).double().mean())
        others = {"Partners across the towers": v, "Negatives across the towers": v.roll(1, 0)}
        charts = [histogram((u * w).sum(dim=1), title, "cosine") for title, w in others.items()]
        return Findings(values, charts=charts)

    def _ahead(self, subject: TrialSubject) -> tuple[int, Tensor]:
        """The galleries' size, and each pair's rivals in both directions: -1 after the last."""
        (u, v), x = subject.whole.unit_partners(self.samples), subject.whole.inputs(self.samples)
        if len(u) < len(x):
            raise Unmeasurable("some embeddings are zero, and so have no direction")
        sides = x.split_with_sizes([*subject.config.dataset.info.widths], dim=1)
        identities = [side.unique(dim=0, return_inverse=True)[1] for side in sides]
        size, ahead = min(self.gallery, len(u)), torch.full((len(u), 2), -1, device=u.device)
        for rows in (slice(end - size, end) for end in range(size, len(u) + 1, size)):
            first, second = (one[rows, None] == one[rows] for one in identities)
            cosines = u[rows] @ v[rows].T
            ahead[rows, 0] = rivals_ahead(cosines, first, second)
            ahead[rows, 1] = rivals_ahead(cosines.T, second, first)
        return size, ahead
