"""Early termination: Tune's ASHA, shown each configuration's mean over seeds at each rung."""

from collections import Counter
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from cltheory_service.records import Sweep
from cltheory_service.store import scores
from cltheory_service.store.database import Database

_MOST_RUNGS = 100


class Halving:
    """Its memory is rebuilt from SQL. Stored values are finite, so ASHA never sees a NaN."""

    def __init__(self, db: Database, sweep: Sweep) -> None:
        self._db, self._sweep, self._eta = db, sweep, sweep.policy.eta or 3
        # Its clock counts rungs, so that they can fall on the steps at which the metric is logged.
        self._asha: Any = ASHAScheduler(
            time_attr="time",
            metric="mean",
            mode="min" if sweep.policy.goal == "minimize" else "max",
            max_t=int(self._eta**_MOST_RUNGS),
            grace_period=1,
            reduction_factor=self._eta,
            stop_last_trials=False,
        )
        self._shown = Counter[str]()
        self._copies_seen = -1

    def catch_up(self, configuration: str) -> None:
        """Before news of it is recorded. What is already stored is not judged again."""
        copies = scores.copies_made(self._db, self._sweep.id)  # They pass no driver.
        which = [configuration] if copies == self._copies_seen else None
        self._copies_seen = copies
        for known, means in scores.at_rungs(self._db, self._sweep, which).items():
            self._show(known, means)

    def verdict(self, configuration: str) -> str | None:
        """Why it should stop, if the news has completed a rung at which it should.

        Stopping a seed that was added later would take a finished result out of the ranking.
        """
        means = scores.at_rungs(self._db, self._sweep, [configuration])[configuration]
        stop = self._show(configuration, means) == TrialScheduler.STOP
        if not stop or scores.has_finished_seed(self._db, self._sweep.id, configuration):
            return None
        return (
            f"stopped early: at rung {len(means)}, its mean {self._sweep.policy.metric} of "
            f"{means[-1]:.4g} was not among the best 1 in {self._eta:g}"
        )

    def _show(self, configuration: str, means: list[float]) -> str | None:
        """Shows the rungs that ASHA has not seen, and gives its decision on the last."""
        trial, decision = SimpleNamespace(trial_id=configuration), None
        self._asha.on_trial_add(None, trial)
        for rung in range(self._shown[configuration], min(len(means), _MOST_RUNGS - 1)):
            result = {"time": self._eta**rung, "mean": means[rung]}
            decision = self._asha.on_trial_result(None, trial, result)
            self._shown[configuration] += 1
        return decision
