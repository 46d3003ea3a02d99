"""Trials' metrics over the steps of training."""

from collections.abc import Mapping, Sequence

from cltheory_api.pages.plots.canvas import (
    MOST_LINES,
    Plot,
    each_look,
)
from cltheory_core.training import convergence
from cltheory_service.collecting import spread
from cltheory_service.records import Trial
from cltheory_service.results.labels import (
    describe,
    trial_name,
)
from cltheory_service.scaling.rows import figure

_MOST_POINTS = 400
_OF_CONVERGENCE = {metric.name for metric in convergence.METRICS}


def curves(
    measured: Mapping[str, Mapping[str, Mapping[int, float]]],
    trials: Sequence[Trial],
    naming: Sequence[str],
) -> list[Plot]:
    """A plot for each metric that moves in training. A line is a trial, and leads to its page."""
    looks = dict(zip(dict.fromkeys(t.configuration for t in trials), each_look(), strict=False))
    found = []
    for metric, stored in measured.items():
        moves = metric.startswith("train.") or any(len(values) > 2 for values in stored.values())
        if not moves or metric in _OF_CONVERGENCE:
            continue
        found.append(plot := Plot(metric, "step", "", log_x=False, log_y=False))
        for trial in (trial for trial in trials if trial.id in stored):
            points, look = (
                spread([*stored[trial.id].items()], _MOST_POINTS),
                looks[trial.configuration],
            )
            name = trial_name(trial.parameters, trial.seed, naming)
            plot.line(
                [step for step, _ in points],
                [value for _, value in points],
                look.colour,
                [f"{name}\nstep {step}: {figure(value)}" for step, value in points],
                mode="lines+markers",
                marker={
                    "size": [0 if points[8:] else 5] * (len(points) - 1) + [8],
                    "symbol": look.symbol,
                    "opacity": 1,
                },
                meta=f"/trials/{trial.id}" if trials[1:] else "",
            )
            if trials[1:] and len(looks) <= MOST_LINES:
                plot.key[describe(trial.parameters, naming) or "all trials"] = look
    return sorted(
        found, key=lambda plot: (plot.title != "train.loss", not plot.title.startswith("train."))
    )
