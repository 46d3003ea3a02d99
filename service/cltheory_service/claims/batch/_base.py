"""What the claims about one batch's free vectors share."""

from collections.abc import Sequence

from cltheory_service.claims.advice import Advice
from cltheory_service.claims.base import Claim, Evidence
from cltheory_service.results.outcome import Outcome

ROUNDING = 1e-9
_NOT_THE_OPTIMUM = Advice(
    "These vectors are short of the optimum, because theory's have a lower loss: train for longer.",
    longer=True,
)


class FreeVectorsClaim(Claim):
    analyser = "free_vectors"

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        """Theory's vectors exist, so only others that are as good can refute it."""
        excess = (o.values["table_loss"] - o.values["least_table_loss"] for o in cell)
        return _NOT_THE_OPTIMUM if max(excess) > ROUNDING else None
