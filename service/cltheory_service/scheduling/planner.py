"""The part of a sweep's work that needs no slot: copies, a search's choices, and settling."""

import logging
import time

from cltheory_core.problems import InvalidInput
from cltheory_service.errors import NotFound, Unavailable
from cltheory_service.records import Sweep
from cltheory_service.runtime.periodic import Periodic
from cltheory_service.scheduling import bayes, reuse
from cltheory_service.service import SweepService
from cltheory_service.spec.plan import CheckedSpec
from cltheory_service.store import control, copies, scores, sweeps, trials
from cltheory_service.store.progress import progress_of

logger = logging.getLogger(__name__)

_COPIES_AT_A_TIME, _SECONDS_OF_REST = 50, 15


class Planner(Periodic):
    def __init__(self, service: SweepService) -> None:
        super().__init__("the planner", seconds=0.25)
        self._service, self._db = service, service.db
        self._resting_until: dict[str, float] = {}

    def news(self) -> object:
        return self._db.version()

    def tick(self) -> None:
        """A sweep whose work fails rests for a while, and holds up no other."""
        for sweep in sweeps.open_sweeps(self._db):
            try:
                if time.monotonic() >= self._resting_until.get(sweep.id, 0):
                    self.serve(sweep)
            except Exception:
                logger.exception(
                    "planning failed, and will try again", extra={"sweep_id": sweep.id}
                )
                self._resting_until[sweep.id] = time.monotonic() + _SECONDS_OF_REST

    def serve(self, sweep: Sweep) -> bool:
        """Whether there was anything to do."""
        storage = self._service.state.storage
        if self._service.state.is_full():
            return False
        due = copies.due(self._db, sweep.id, _COPIES_AT_A_TIME)
        for trial in due:
            reuse.copy(self._db, storage, trial)
        if sweep.is_settling and not progress_of(self._db, sweep.id).left:
            return self._settle(sweep.id)
        if not sweep.unproposed:
            return bool(due)
        with self._service.state.growing[sweep.id], self._service.state.datasets.held():
            return self._propose(sweeps.get(self._db, sweep.id)) or bool(due)

    def _settle(self, sweep_id: str) -> bool:
        with self._service.state.growing[sweep_id], self._service.state.datasets.held():
            sweep = sweeps.get(self._db, sweep_id)
            if not (sweep.settlement and sweep.is_settling):
                return False
            try:
                settlement, added = self._service.next_round(sweep)
            except Unavailable:
                raise
            except Exception as error:  # It would recur at each look, and keep the sweep open.
                logger.exception("settling failed", extra={"sweep_id": sweep_id})
                news = {"state": "stuck", "open": [f"settling failed: {error}"]}
                settlement, added = sweep.settlement.model_copy(update=news), []
            return control.settle(self._db, sweep, settlement, added)

    def _propose(self, sweep: Sweep) -> bool:
        stored = trials.of_sweep(self._db, sweep.id)
        results = scores.final(self._db, sweep)
        history = bayes.history_for_next(stored, results, sweep.policy.concurrency)
        if history is None or not sweep.unproposed:
            return False
        try:
            checked = CheckedSpec(sweep.definition, self._service.state.datasets.as_used_by(stored))
            if (cell := bayes.choose(checked, stored, history)) is None:
                raise NotFound("it found no configuration that is new")
        except (InvalidInput, NotFound) as error:
            control.end_search(self._db, sweep.id, f"the search ended early: {error}")
            return True
        plan = self._service.plan_growth(sweep, checked, stored, [cell])
        if control.grow(self._db, sweep, plan):
            logger.info("the search chose a configuration", extra={"sweep_id": sweep.id})
        return True
