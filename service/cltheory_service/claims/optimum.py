"""Why networks that miss a claim about an optimum may not refute it, and what to run then."""

from collections.abc import Sequence

from cltheory_core.encoders.solved import SolvedEncoder
from cltheory_core.registry import built_in_part
from cltheory_core.training.convergence import BATCH_SD
from cltheory_service.claims.advice import Advice
from cltheory_service.results.outcome import Outcome

_FULL_BATCH = 1e-5  # A batch_sd under this is rounding.
_ABOUT = "The claim is about the optimum, and"


def unconverged(outcomes: Sequence[Outcome]) -> str | None:
    """None if there is evidence that more training would change none of them."""
    if any(outcome.sweep.imported for outcome in outcomes):
        return f"{_ABOUT} a table does not show convergence."
    trained = [outcome for outcome in outcomes if not _is_solved(outcome)]
    if any(not outcome.trial.parameters["steps"] for outcome in trained):
        return f"{_ABOUT} these encoders are untrained: give them steps, and no solved head."
    if any(outcome.converged is None for outcome in trained):
        return f"{_ABOUT} convergence was not measured: submit the spec again with `reuse: false`."
    if late := sum(not outcome.converged for outcome in trained):
        share = f"{late} of {len(trained)} trials are not seen to converge"
        words = f"{_ABOUT} {share}: train ten times as long, with `schedule: cosine`."
        return Advice(words, longer=True)
    return None


def short_of_optimum(outcomes: Sequence[Outcome]) -> str | None:
    """A loss can also stop falling at a collapse, or at a level that the batches' noise sets."""
    if any(outcome.trial.parameters.get("train_size") for outcome in outcomes):
        return f"{_ABOUT} a network can overfit a fixed sample: remove `train_size`."
    if reason := unconverged(outcomes):
        return reason
    if any(outcome.collapsed for outcome in outcomes):
        return f"{_ABOUT} some networks are stuck in a collapse: lower the learning rate."
    steady = (o for o in outcomes if o.trial.parameters["schedule"] == "constant")
    if any(outcome.values.get(BATCH_SD.name, 0) > _FULL_BATCH for outcome in steady):
        words = f"{_ABOUT} a constant learning rate stays short of it: set `schedule: cosine`."
        return Advice(words, anneal=True)
    return None


def _is_solved(outcome: Outcome) -> bool:
    p = outcome.trial.parameters
    encoder = built_in_part("encoder", p["encoder"], p)
    return encoder is not None and issubclass(encoder, SolvedEncoder)
