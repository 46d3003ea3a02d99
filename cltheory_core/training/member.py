"""One trial of a pack, and its analysis."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.subject import NonFiniteOutput, TrialSubject
from cltheory_core.charts import Chart
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Source
from cltheory_core.metrics import Measurement
from cltheory_core.notes import Note
from cltheory_core.objectives.base import Learner
from cltheory_core.precision import arithmetic
from cltheory_core.theory.pair_moments import NoVariance
from cltheory_core.training.calibration import calibrate
from cltheory_core.training.learners import build_learner
from cltheory_core.training.solving import solve


@dataclass
class Member:
    """One trial of a pack, as it stands. Its lists only grow."""

    config: TrialConfig
    learner: Learner
    jackknife: bool = False
    """Whether its analyses measure the noise of stored held-out data too."""
    state: Literal["running", "finished", "diverged"] = "running"
    step: int = 0
    """The last at which its curves were logged, and found finite."""
    analysed_at: int | None = None
    measurements: list[Measurement] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    charts: dict[str, list[Chart]] = field(default_factory=lambda: defaultdict(list))
    """By analyser."""
    error: str | None = None

    def diverge(self, error: str) -> None:
        self.state, self.error = "diverged", error

    def analyse(self, analysers: Sequence[Analyser], source: Source, step: int) -> None:
        """Measure the network as it stands, which is after `step` updates."""
        network, self.analysed_at = self.learner.network, step
        if not analysers and step < self.config.training.steps:
            return
        try:
            with torch.no_grad(), arithmetic():
                calibrate(network, self.config, source)
                first, *second = (
                    TrialSubject(self.config, one, source, "held_out", self.learner, self.jackknife)
                    for one in network.eval().towers
                )
                solve(first)
                analyses = [(analyser.name, analyser.report(first, step)) for analyser in analysers]
                analyses += [
                    (analyser.name, analyser.report(subject, step).of_second_tower())
                    for subject, analyser in itertools.product(second, analysers)
                    if analyser.of_each_tower
                ]
        except NonFiniteOutput:
            self.diverge(f"the outputs on held-out data are not finite at step {step}")
            return
        except NoVariance:
            self.diverge("there is no head to solve for, because no feature varies")
            return
        finally:
            network.train()
        for name, analysis in analyses:
            self.measurements += analysis.measurements
            self.notes += analysis.notes
            self.charts[name] += analysis.charts

    def finish(self, analysers: Sequence[Analyser], source: Source) -> None:
        self.analyse(analysers, source, self.step)
        if self.state == "running":
            self.state = "finished"


def analyse_stored(
    config: TrialConfig,
    weights: Mapping[str, Tensor],
    analysers: Sequence[Analyser],
    source: Source,
    *,
    jackknife: bool = False,
) -> Member:
    """What the analysers would have found in training. The seed gives the control's weights."""
    member = Member(config, build_learner(config, source.moments), jackknife)
    if config.training.steps:
        member.analyse(analysers, source, step=0)
    member.learner.load_state_dict(weights)
    member.step = config.training.steps
    member.finish(analysers, source)
    return member
