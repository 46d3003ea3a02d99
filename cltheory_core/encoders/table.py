from collections.abc import Mapping

from torch import nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.part import register
from cltheory_core.problems import Problem
from cltheory_core.training_options import Training

_MOST_SAMPLES = 8192


@register
class Table(Encoder):
    """A freely trained vector for each sample of one fixed batch, with no network.

    It shows which embedding the loss itself prefers. Both views of a sample share one vector, and
    on paired data each side has its own. It reads no input, so the data supplies only labels, and
    nothing is held out. Unless the spec says otherwise, it trains for 2,000 steps from a learning
    rate of 0.1, on a cosine schedule.
    """

    name = "table"
    may_have_batch_norm = False
    takes_raw_inputs = has_free_vectors = True

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        vectors = nn.Linear(shape[0], d, bias=False)
        nn.init.normal_(vectors.weight)
        return Network(vectors, nn.Identity())

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return shape[0]

    def conflicts(self, training: Training, data: DataInfo) -> list[Problem]:
        if training.N > _MOST_SAMPLES:
            return [Problem("N", "table holds N x N inputs", f"use at most {_MOST_SAMPLES:,}")]
        if training.projector != "own":
            return [Problem("projector", "table's vectors are the embedding", "remove it")]
        return []

    def trial_defaults(self) -> Mapping[str, str | float]:
        return {"steps": 2000, "learning_rate": 0.1, "schedule": "cosine"}
